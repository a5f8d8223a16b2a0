import json

import cassikit as ck


def test_json_lists_every_entry_with_its_plugin(cli):
    listing = json.loads(cli("list", "--json").out)
    for kind in ("operator", "framework", "denoiser", "method"):
        assert [entry["name"] for entry in listing[f"{kind}s"]] == ck.get_registry().names(kind)
    assert [entry["name"] for entry in listing["weights"]] == ck.get_registry().names("weights")
    gap = next(entry for entry in listing["frameworks"] if entry["name"] == "gap")
    assert gap["plugin"] == "gap" and gap["options"]["share_weights"] is False


def test_broken_entries_and_plugins_are_shown_beside_the_rest(cli, tmp_path, request):
    class Plugin:
        @ck.hookimpl
        def cassikit_methods(self):
            return {"lost": tmp_path / "lost.toml"}

    request.addfinalizer(ck.get_registry.cache_clear)
    ck.get_registry().register(Plugin(), "careless")
    ck.get_registry().failures["fragile"] = "ImportError: no module named jax"
    result = cli("list")
    assert result.status == 0
    assert all(text in result.out for text in ("gap-tv", "Cannot read the spec", "no module named jax"))
