"""Damaged bundles, under AddressSanitizer, LeakSanitizer and UBSan."""

import json
import random
import struct
import subprocess
import zipfile
from pathlib import Path

import pytest
from c_api import BUILD, LOSS, PLUGIN, Status, entries_of, with_field

PLAIN = Path(__file__).with_name("format_1.jaxbind")
ODD_VALUES = [None, True, -1, 0, 3, 1.5, 2**31, 2**64, "", "string", "int8", [], [[]], [0], [9], {}]


def statuses(bundles):
    series = b"".join(struct.pack("Q", len(bundle)) + bundle for bundle in bundles)
    command = [BUILD / "sanitized/mutate", PLUGIN]
    done = subprocess.run(command, input=series, capture_output=True, timeout=200)
    assert done.returncode == 0, done.stderr.decode(errors="replace")
    found = [Status(int(line)) for line in done.stdout.split()]
    assert len(found) == len(bundles)
    return found


def test_every_truncation_is_refused():
    plain, loss = PLAIN.read_bytes(), LOSS.read_bytes()
    cuts = [plain[:size] for size in range(len(plain))]
    cuts += [loss[:size] for size in range(0, len(loss), 37)]
    assert statuses([*cuts, plain, loss]) == [Status.BAD_BUNDLE] * len(cuts) + [Status.OK] * 2


@pytest.mark.parametrize("path", [PLAIN, LOSS], ids=["plain", "with kernels"])
def test_a_changed_byte_is_refused_unless_it_is_unused_metadata(path):
    rng, original = random.Random(0), path.read_bytes()
    contents = set()
    with zipfile.ZipFile(path) as archive:
        for entry in archive.infolist():
            start = original.index(archive.read(entry), entry.header_offset)
            contents.update(range(start, start + entry.file_size))
    metadata = [at for at in range(len(original)) if at not in contents]
    places = rng.sample(sorted(contents), 500) + rng.sample(metadata, min(300, len(metadata)))
    changed = [
        original[:at] + bytes([original[at] ^ rng.randrange(1, 256)]) + original[at + 1 :]
        for at in places
    ]
    for at, status in zip(places, statuses(changed)):
        assert status == Status.BAD_BUNDLE or (status == Status.OK and at not in contents), at


def places_in(value, keys=()):
    children = {dict: dict.items, list: enumerate}.get(type(value), lambda _: ())(value)
    for key, child in children:
        yield (*keys, key)
        yield from places_in(child, (*keys, key))


def test_any_value_anywhere_in_the_manifest_gives_a_status():
    manifest = json.loads(entries_of(LOSS)["manifest.json"])
    del manifest["kernels"][1:]  # their fields are those of the first
    edits = [
        (keys, value)
        for keys in places_in(manifest)
        for value in ODD_VALUES
        # That is a sound size, and the caller would have to allocate 16 GiB.
        if not (value == 2**31 and keys[0] == "inputs")
    ]
    found = statuses([with_field(LOSS, *edit) for edit in edits])
    assert Status.INTERNAL not in found
    for (keys, value), status in zip(edits, found):
        if keys[0] in ("inputs", "outputs") and "name" not in keys and value != []:
            assert status != Status.OK, (keys, value)
