"""Settings from flags, variables and a file, the examples in config/, and shell completions."""

import re
import subprocess

import pytest

from support.server import ROOT, SAMPLE, fetch, run, serve

EXAMPLES = sorted((ROOT / "config").glob("*.toml"))


@pytest.fixture
def config(tmp_path):
    def write(text):
        (tmp_path / "zarrgate.toml").write_text(text)
        return tmp_path / "zarrgate.toml"

    return write


def refusal(*args, env=None):
    result = run("serve", "--bind", "127.0.0.1:0", *args, env=env, check=False)
    assert result.returncode != 0
    assert result.stdout == ""
    return result.stderr


@pytest.mark.parametrize("winner", ["file", "variable", "flag"])
def test_flags_beat_variables_which_beat_the_file(config, winner):
    path = config(f"public_url = 'http://file.example'\n[datasets.d]\nsources = ['{SAMPLE}']")
    env = {} if winner == "file" else {"ZARRGATE_PUBLIC_URL": "http://variable.example"}
    flags = ["--public-url", "http://flag.example"] if winner == "flag" else []
    with serve("--config", path, *flags, env=env) as server:
        assert fetch(server.dataset()).json()["urls"]["zarr"].startswith(f"http://{winner}.example/")


def test_a_datasets_options_are_its_own(config):
    table = f"sources = ['{SAMPLE}']"
    path = config(f"[datasets.all]\n{table}\n[datasets.some]\n{table}\nvar = ['T2M']\nstart = '2024-06-22'")
    with serve(env={"ZARRGATE_CONFIG": str(path)}) as server:
        everything, some = (fetch(server.dataset(id)).json() for id in ["all", "some"])
    assert (everything["time"]["steps"], "SIS" in everything["variables"]) == (96, True)
    assert (some["time"]["steps"], "SIS" in some["variables"]) == (24, False)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("cache_sise = '1GiB'", "cache_sise"),
        ("[datasets.d]\nsources = ['x']\nvariable = ['v']", "variable"),
        ("[datasets.d]\nsources = ['x']\ntoken = 'x'", "token"),
        ("[datasets.d]\nvar = ['v']", "sources"),
        ("[datasets.'a/b']\nsources = ['x']", "a/b"),
        ("memory = 'plenty'", "plenty"),
        ("log_format = 'xml'", "xml"),
        ("max_requests = -1", "-1"),
        ("memory = ", "line 1"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(config, text, named):
    assert named in refusal("--config", config(text), SAMPLE)


def test_a_missing_file_is_named(tmp_path):
    assert "absent.toml" in refusal("--config", tmp_path / "absent.toml", SAMPLE)


def test_a_bad_variable_is_refused():
    assert "plenty" in refusal(SAMPLE, env={"ZARRGATE_MEMORY": "plenty"})


def test_a_syntax_error_does_not_print_the_token(config):
    assert "s3cret" not in refusal("--config", config("token = 's3cret"), SAMPLE)


def test_help_does_not_print_the_token():
    assert "s3cret" not in run("serve", "--help", env={"ZARRGATE_TOKEN": "s3cret"}).stdout


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_the_examples_load(config, example):
    path = (
        config(example.read_text().replace("/srv/archive", str(SAMPLE))) if "/srv" in example.read_text() else example
    )
    with serve("--config", path) as server:
        listed = fetch(f"{server.url}/datasets").json()["datasets"]
    expected = re.findall(r"\[datasets\.(\w+)]", example.read_text())
    assert {dataset["id"]: dataset["status"] for dataset in listed} == dict.fromkeys(expected, "ready")


def test_every_flag_of_serve_is_documented():
    flags = set(re.findall(r"^ +(?:-\w, )?(--[\w-]+)", run("serve", "--help").stdout, re.MULTILINE)) - {"--help"}
    assert "--bind" in flags
    assert flags <= set(re.findall(r"--[\w-]+", (ROOT / "docs/configuration.md").read_text()))


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_completions_know_the_flags(shell):
    assert "max-decode" in run("completions", shell).stdout


def test_bash_completes_a_flag():
    ask = "COMP_WORDS=(zarrgate serve --max-d); COMP_CWORD=2; _zarrgate zarrgate --max-d serve; echo $COMPREPLY"
    script = run("completions", "bash").stdout + ask
    assert subprocess.run(["bash"], input=script, capture_output=True, text=True).stdout == "--max-decode\n"
