import json

import pytest

from irimport import Device, FileError, InputError
from irimport.api.devices import read_devices

CONFIG = {
    "NPU_supported_ops": ["Conv", "Mul", "Add"],
    "CPU_supported_ops": ["Mul", "Erf"],
    "performance_data": [
        {"name": "Conv", "CPU_time": 0.1, "NPU_time": 0.05},
        {"name": "Add", "CPU_time": 1, "NPU_time": 1},
        {"name": "Mul", "CPU_time": 0.15, "NPU_time": 0.7},
    ],
    "hardware_limits": {"max_subgraph_size": 10.5, "max_subgraphs": 5},
}


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "c.json").write_bytes(text.encode(encoding))
    return read_devices(tmp_path / "c.json")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_is_read_as_people_save_it(encoding, tmp_path):
    assert read(tmp_path, json.dumps(CONFIG, indent="\t").replace("\n", "\r\n"), encoding) == [
        Device("NPU", ["Conv", "Mul", "Add"], slow=["Mul"], max_weight_bytes=10752, max_parts=5),
        Device("CPU", ["Mul", "Erf"], max_weight_bytes=10752),
    ]


@pytest.mark.parametrize("rest", ["", ', "CPU_supported_ops": [], "hardware_limits": null'])
def test_without_a_list_the_cpu_takes_anything(rest, tmp_path):
    text = f'{{"NPU_supported_ops": []{rest}}}'
    assert read(tmp_path, text) == [Device("NPU", []), Device("CPU")]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "CPU_supported_ops",
            "CPU_suported_ops",
            '"CPU_suported_ops". Did you mean CPU_supported_',
        ),
        ("max_subgraphs", "max_subgraph", 'hardware_limits has the unknown key "max_subgraph"'),
        ('"NPU_time": 1', '"NPU_tim": 1', r'performance_data\[1\] has the unknown key "NPU_tim"'),
        (', "NPU_time": 1', "", r"performance_data\[1\] lacks NPU_time"),
        ("CPU_supported_ops", "NPU_supported_ops", '"NPU_supported_ops" is given twice'),
        ('["Mul", "Erf"]', '"Mul"', 'CPU_supported_ops must be a list, not "Mul"'),
        ('"Erf"', "3", "CPU_supported_ops has 3 in place of an op type"),
        ("10.5", '"10 MB"', 'max_subgraph_size must be a number .* not "10 MB"'),
        ("10.5", "NaN", "max_subgraph_size must be a number"),
        (": 5}", ": -5}", "max_subgraphs must be a number that is not negative"),
        (": 5}", ": 2.5}", "max_subgraphs must be a whole number"),
        ("0.05},", "0.05}", "not valid JSON: Expecting ',' delimiter: line 1"),
    ],
)
def test_a_mistake_is_named(old, new, message, tmp_path):
    with pytest.raises(FileError, match=f"c.json: .*{message}"):
        read(tmp_path, json.dumps(CONFIG).replace(old, new))


def test_one_string_is_not_a_list_of_ops():
    with pytest.raises(InputError, match='"Relu" is one string'):
        Device("NPU", "Relu")
