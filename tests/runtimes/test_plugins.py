"""The Python example of a plugin, beside the rule file, as the guide runs them."""

from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples" / "plugins"
PLUGINS = ["--plugin", EXAMPLES / "strip.py", "--plugin", EXAMPLES / "kernels.ron"]


def test_the_script_clears_the_way_for_the_rules(lowtide):
    done = lowtide("opt", EXAMPLES / "model.ron", *PLUGINS, "--remarks", "-o", "-")
    assert "debug.Check" not in done.stdout
    assert "acme.FlashAttention" in done.stdout
    assert "strip: checked: debug.Check is now a plain copy" in done.stderr


def test_the_script_takes_its_option(lowtide):
    done = lowtide(
        "opt",
        EXAMPLES / "model.ron",
        *PLUGINS,
        "-p",
        "fixpoint(strip{prefix=log.})",
        "-o",
        "-",
    )
    assert "debug.Check" in done.stdout
    assert "results are proved the same" in done.stderr
