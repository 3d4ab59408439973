"""Two Dask workers of one thread, against two local threads and the peers on the same cluster."""

from functools import partial

import dask.array as da
import lightgbm.dask
import rboost
import rboost.dask
import xgboost.dask
from distributed import Client, LocalCluster, wait

from benchmarks import peers, timing, workloads

ROWS, FEATURES, TREES = 2_000_000, 28, 100


def _count_messages(dask_worker):
    """From now on, notes the size of each message that this worker sends."""
    from rboost.dask._link import Link

    send, dask_worker.sizes = Link.send, []

    def counted(link, peer, message):
        dask_worker.sizes.append(len(message))
        send(link, peer, message)

    Link.send = counted


def _traffic(client, fit):
    """The messages and bytes that one worker sends in a fit."""
    client.run(lambda dask_worker: dask_worker.sizes.clear())
    fit()
    sizes = client.run(lambda dask_worker: dask_worker.sizes).popitem()[1]
    return len(sizes), sum(sizes)


def run(_):
    work = workloads.generated("binary", ROWS, FEATURES)
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):

        def halves(values):
            placed = zip((values[: ROWS // 2], values[ROWS // 2 :]), client.nthreads(), strict=True)
            parts = (
                da.from_delayed(client.scatter(half, workers=[at]), half.shape, half.dtype)
                for half, at in placed
            )
            whole = da.concatenate(list(parts)).persist()
            wait(whole)
            return whole

        X, y = halves(work.X), halves(work.y)
        ours = partial(
            rboost.dask.GradientBoostingClassifier,
            **peers.ours(peers.Job("binary", threads=None)).get_params(),
        )
        size = {"n_estimators": TREES, "max_depth": 6, "learning_rate": 0.1}
        lgb = partial(
            lightgbm.dask.DaskLGBMClassifier,
            **size,
            num_leaves=64,
            min_child_samples=5,
            reg_lambda=1,
            verbose=-1,
        )
        models = {
            "rboost": ours(n_estimators=TREES),
            "xgboost.dask": xgboost.dask.DaskXGBClassifier(**size, max_bin=255),
            # With use_quantized_grad=True, it fails one of its own checks on a cluster.
            "lightgbm.dask": lgb(),
        }
        calls = {name: partial(model.fit, X, y) for name, model in models.items()}
        models["rboost, two local threads"] = local = ours(n_estimators=TREES, n_jobs=2)
        times = timing.race(
            calls | {"rboost, two local threads": partial(local.fit, work.X, work.y)}
        )
        table = timing.Table(
            f"{TREES} trees of depth 6 on 2M x 28", "", "fit", "against rboost.dask", "test loss"
        )
        for name, model in models.items():
            if name == "xgboost.dask":
                model = xgboost.XGBClassifier()
                model.load_model(models[name].get_booster().save_raw())
            loss = work.loss(model.to_local() if hasattr(model, "to_local") else model)
            table.row(
                name,
                timing.seconds(times[name]),
                f"{times[name] / times['rboost']:.2f}x",
                f"{loss:.4f}",
            )

        client.run(_count_messages)
        table = timing.Table("What one of two workers sends", "", "messages", "bytes")
        for name, shape in {
            "depth 6": {},
            "31 leaves, best first": {
                "grow_policy": "leafwise",
                "max_depth": None,
                "max_leaf_nodes": 31,
            },
        }.items():
            one, more = (
                _traffic(client, partial(ours(n_estimators=n, **shape).fit, X, y)) for n in (1, 21)
            )
            each = [(later - first) / 20 for first, later in zip(one, more, strict=True)]
            table.row(f"each tree, {name}", f"{each[0]:.0f}", f"{each[1]:,.0f}")
        table.row("once, for the bins", f"{one[0] - each[0]:.0f}", f"{one[1] - each[1]:,.0f}")
