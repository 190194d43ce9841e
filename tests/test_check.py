from typer.testing import CliRunner

from actorcache.cli import app

CONFIG = """
cacheable_tools:
  - {name: get, tags: ["user:{id}", "team:{team}"], stale_if_error: 1h, stale_while_revalidate: 5}
writing_tools:
  - {name: set, invalidates: ["user:{id}", "usr:{id}", "tool:serach_*", "tool:g*"]}
"""


def test_check_shows_tags_and_warns_of_those_that_lead_nowhere(tmp_path):
    (file := tmp_path / "cache.yaml").write_text(CONFIG)
    result = CliRunner().invoke(app, ["check", str(file)])
    assert result.exit_code == 0
    assert "  tags: user:{id}, team:{team}\n" in result.stdout
    assert "set: write; drops user:{id}, usr:{id}," in result.stdout
    assert [line.split("'")[1] for line in result.stderr.splitlines()] == [
        "usr",
        "team",
        "tool:serach_*",
    ]
