"""Cluster profiles as users write them."""

from pathlib import Path

import pytest

from reprocess.cli.main import main
from reprocess.errors import ReprocessError
from reprocess.pipeline.cluster.profiles import JobSpec, read_profile

HEADER = "kind: SLURM\nworkers:\n- jobs: 1\n  "


@pytest.fixture
def parse_profile(tmp_path):
    def parse(text):
        (tmp_path / "p.yaml").write_text(text, "utf-8-sig", newline="\r\n")
        return read_profile(tmp_path / "p.yaml")

    return parse


@pytest.mark.parametrize("name", ["slurm-cpu", "slurm-gpu", "pbs", "gpu-node"])
def test_a_bundled_profile_equals_its_copies(name, parse_profile, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    profile = read_profile(name)
    assert name.startswith(profile.kind)
    assert read_profile(Path(__file__).parents[2] / "cluster" / f"{name}.yaml") == profile
    assert main(["profile", name]) == 0
    assert parse_profile(capsys.readouterr().out) == profile
    with pytest.raises(ReprocessError, match="not a file"):  # such as the user's edited copy
        read_profile(f"{name}.yaml")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("walltime: 12:00:00\n  account: 007", {"walltime": "12:00:00", "account": "007"}),
        ("walltime: 2-12", {"walltime": "60:00:00"}),
        ("walltime: 1-00:30:00", {"walltime": "24:30:00"}),
        ("account: null\n  queue: ~\n  memory:\n  prologue: null", {}),
        ("account: $PROJECT", {"account": "oz001"}),
        ("directives: -A $PROJECT", {"directives": ("-A oz001",)}),
        ("directives:\n  - --exclude=a,b", {"directives": ("--exclude=a,b",)}),
        ("directives: ['#SBATCH --qos=long']", {"directives": ("--qos=long",)}),
        ("directives: #SBATCH --qos=long", {"directives": ("--qos=long",)}),
        ("directives:\n  - #SBATCH -q a  # why\n  - #PBS -V", {"directives": ("-q a", "-V")}),
        ("directives: |\n    #SBATCH -q a\n    #SBATCH -N 1", {"directives": ("-q a", "-N 1")}),
        ("# directives: ['#SBATCH -q a']\n  ##SBATCH -q b", {}),
        ("prologue:\n  - echo é: $HOST # why\n  - a", {"prologue": ("echo é: $HOST", "a")}),
        ('prologue:\n  - echo "a: b"\n  - X=$X:', {"prologue": ('echo "a: b"', "X=$X:")}),
        ("prologue: [echo a: b, true]", {"prologue": ("echo a: b", "true")}),
        ("prologue: echo $UNSET_VARIABLE", {"prologue": ("echo $UNSET_VARIABLE",)}),
        ("<<: {cores: 4, jobs: 9}", {"cores": 4}),
    ],
)
def test_a_job_is_read_as_it_was_meant(parse_profile, monkeypatch, text, expected):
    monkeypatch.setenv("PROJECT", "oz001")
    (spec,) = parse_profile(HEADER + text).workers
    assert spec.model_dump() == JobSpec().model_dump() | expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (HEADER + "coers: 4", "did you mean cores"),
        (HEADER + "memory: 32", "with its unit"),
        (HEADER + "cores: many", "cores: .*integer.*'many'"),
        (HEADER + "jobs: 2", "line 4 sets jobs again"),
        (HEADER + "cores: 1\nworkers: []", "line 5 sets workers again"),
        (HEADER + "walltime: 04:00", "walltime: '04:00' is ambiguous"),
        (HEADER + "walltime: 4", "walltime: '4' is ambiguous"),
        (HEADER + 'queue: "a\\nb"', "queue: "),
        (HEADER + "account: [a, b]", "account: "),
        (HEADER + "directives: [--exclude=a,b]", "'b' is not an option"),
        (HEADER + "directives:\n    #SBATCH --qos=long", "reads '#SBATCH --qos=long' as a comment"),
        (HEADER + "prologue: ['#SBATCH --qos=long']", "from prologue to directives"),
        (HEADER + "prologue:\n  - #SBATCH --qos=long", "#SBATCH"),
        ("kind: slurm", "no workers"),
        ("kind: lsf", "'slurm', 'pbs' or 'gpu-node'"),
        ("kind: [", "p.yaml"),
        ("", "name: value"),
    ],
)
def test_a_mistake_is_named(parse_profile, text, cause):
    with pytest.raises(ReprocessError, match=cause):
        parse_profile(text)
