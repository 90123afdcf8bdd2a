import asyncio
import signal

import pytest

from gpujob.runtime import run_until_signalled


def test_the_result_or_the_error_is_passed_on():
    async def divide(by):
        return 6 / by

    assert run_until_signalled(divide(2)) == 3
    with pytest.raises(ZeroDivisionError):
        run_until_signalled(divide(0))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_lets_clean_up_run_until_a_second_one(number):
    steps = []

    async def main():
        try:
            signal.raise_signal(number)
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0)
            steps.append("cleaned up")
            signal.raise_signal(number)
            await asyncio.Event().wait()

    assert run_until_signalled(main()) is None
    assert steps == ["cleaned up"]
