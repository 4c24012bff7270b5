from ferrule.runtime.manifest import Manifest

FIRST_RELEASE = {
    "inputs": [{"name": "x", "dtype": "float32", "shape": [2]}],
    "outputs": [{"name": "y", "dtype": "float32", "shape": [2]}],
    "symbols": [],
    "errors": [],
    "parameters": [],
    "features": [],
    "constant_inputs": [],
    "late_outputs": [],
    "heap_blocks": 0,
    "states": 0,
    "steps": [["negate", ["Neg #0"]]],
}


def test_a_manifest_of_the_first_release_is_not_random():
    manifest = Manifest.from_json(FIRST_RELEASE)
    assert not manifest.is_random
    assert Manifest.from_json(manifest.to_json()) == manifest
