"""When the runtime is watched for the sake of names."""

from kubectl_gpudebug.agent.overhead.runtime_sampling import RuntimeSampling


def test_a_new_kernel_is_paired_soon_although_earlier_ones_never_were():
    schedule = RuntimeSampling()
    watched_s = []
    for tick in range(1000):
        now_s = tick / 10
        schedule.advance(now_s, calls_seen=True, names_wanted=now_s < 70 or now_s >= 80)
        if schedule.watching:
            watched_s.append(now_s)

    assert 80 <= next(at_s for at_s in watched_s if at_s > 70) <= 81


def test_the_runtime_is_watched_again_once_the_driver_falls_silent():
    schedule = RuntimeSampling()
    watching = []
    for tick in range(200):
        schedule.advance(tick / 10, calls_seen=tick < 50, names_wanted=False)
        watching.append(schedule.watching)

    assert not any(watching[20:65])
    assert all(watching[75:])
