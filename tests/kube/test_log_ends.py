import pytest

from gpujob.kube.log_ends import read_end

SIZE = 4096


def stamp(number):
    return b"2030-01-01T00:00:00.%09dZ" % number


async def end_of(texts, size=SIZE):
    lines = [b"%s %s" % (stamp(number), text) for number, text in enumerate(texts)]

    async def last_lines(count):
        data = b"".join(lines[-count:])
        for start in range(0, len(data), 1000):
            yield data[start : start + 1000]

    return [end async for end in read_end(last_lines, size)][-1]


@pytest.mark.parametrize(
    ("width", "count"), [(1, 0), (8, 3), (8, 300), (8, 5000), (100, 5000), (1000, 300)]
)
async def test_the_last_bytes_come_back_in_whole_lines(width, count):
    texts = [b"%0*d\n" % (width - 1, number) for number in range(count)]
    end, fits = await end_of(texts), min(count, SIZE // width)
    wanted = [b"%s %s" % (stamp(n), texts[n]) for n in range(count - fits, count)]
    assert end == (b"".join(wanted), fits == count)


async def test_one_endless_line_keeps_its_end_and_its_time():
    bar = b"".join(b"\rstep %d" % step for step in range(50_000))
    assert await end_of([b"start\n", bar]) == (stamp(1) + b" " + bar[-SIZE:], False)


async def test_a_kubelets_complaint_is_not_a_log():
    async def complain(_):
        yield b"unable to retrieve container logs for containerd://1"

    assert [end async for end in read_end(complain, SIZE)] == []


async def test_a_log_of_many_short_lines_is_known_to_be_whole():
    texts = [b"\n"] * 500
    assert (await end_of(texts, size=256 * 1024)).is_whole
