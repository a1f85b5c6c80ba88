import pytest

from opsweep.kernels import tuning

KIB, MIB = 1 << 10, 1 << 20


def sysfs_cpu(folder, *caches):
    for number, cache in enumerate(caches):
        (index := folder / "cache" / f"index{number}").mkdir(parents=True)
        for name, value in zip(("level", "type", "size"), cache, strict=False):
            (index / name).write_text(f"{value}\n")
    return folder


@pytest.mark.parametrize("order", [1, -1])
def test_data_caches_are_read_and_the_instruction_cache_is_not(tmp_path, order):
    caches = [
        (1, "Data", "48K"),
        (1, "Instruction", "64K"),
        (2, "Unified", "2048K"),
        (3, "Unified", "16384K"),
    ]
    assert tuning.cache_sizes(sysfs_cpu(tmp_path, *caches[::order])) == {1: 48 * KIB, 2: 2 * MIB, 3: 16 * MIB}


def test_a_level_without_a_size_gets_a_typical_one(tmp_path):
    assert tuning.cache_sizes(tmp_path / "missing") == tuning.TYPICAL_CACHES
    cpu = sysfs_cpu(tmp_path, (1, "Data", "64K"), (2, "Unified"))
    assert tuning.cache_sizes(cpu) == {1: 64 * KIB, 2: 512 * KIB, 3: 32 * MIB}


def test_a_whole_socket_of_l3_is_capped(tmp_path):
    assert tuning.cache_sizes(sysfs_cpu(tmp_path, (3, "Unified", "307200K")))[3] == 64 * MIB
