import pytest

from gpujob.files import FileError, read_mapping


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
def test_values_mean_what_helm_takes_them_to_mean(tmp_path, encoding):
    file = tmp_path / "values.yaml"
    file.write_text("crd: n\nresources: null\nsite: {zürich: 2026-01-02}\n", encoding=encoding)
    expected = {"crd": False, "resources": None, "site": {"zürich": "2026-01-02"}}
    assert read_mapping(str(file)) == expected


def test_a_file_of_comments_sets_nothing(tmp_path):
    (tmp_path / "values.yaml").write_text("# replicas: 3\n")
    assert read_mapping(str(tmp_path / "values.yaml")) == {}


@pytest.mark.parametrize(
    ("text", "mistake"),
    [
        ("a:\n\tb: 1\n", ":2: not valid YAML.*indent with spaces"),
        ("a: 1\na: 2\n", ":2: a: repeated key"),
        ("a: 1\n---\nb: 2\n", ":3: a second document"),
        ("- a\n", ":1: does not hold a mapping"),
    ],
)
def test_a_mistake_has_its_line(tmp_path, text, mistake):
    (tmp_path / "values.yaml").write_text(text)
    with pytest.raises(FileError, match=f"values.yaml{mistake}"):
        read_mapping(str(tmp_path / "values.yaml"))
