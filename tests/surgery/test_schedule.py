import pytest

from irimport.surgery.schedule import schedule
from tests.support.partitions import fewest_parts, random_tasks


@pytest.mark.parametrize(
    ("devices", "capacity", "gap"), [(2, None, 0), (3, None, 1), (1, 10, 1), (2, 10, 1)]
)
def test_parts_are_sound_and_near_the_fewest(devices, capacity, gap):
    extra = 0
    for seed in range(60):
        tasks, limits = random_tasks(seed, 9, devices, capacity)
        groups = schedule(tasks, limits)
        place = {index: p for p, group in enumerate(groups) for index in group.tasks}
        assert sorted(i for group in groups for i in group.tasks) == list(range(9))
        assert all(place[i] <= place[s] for i, task in enumerate(tasks) for s in task.successors)
        for group in groups:
            own = [tasks[index] for index in group.tasks]
            assert all(group.device in task.devices for task in own)
            assert any(group.device == task.devices[0] for task in own)
            assert group.load == sum(sum(t.weights.values()) for t in own) <= (capacity or 0)
        over = len(groups) - fewest_parts(tasks, limits)
        assert 0 <= over <= gap
        extra += over
    assert extra <= 3
