"""PromQL for dcgm-exporter's figures by pod, whichever labels its release and its scrape give them."""

_BLANKS_FROM = "2e9"  # DCGM marks a missing value with one near the top of a 32-bit or larger type
_RENAMED = (("exported_namespace", "exported_pod"), ("pod_namespace", "pod_name"))


def by_device(field: str) -> str:
    """A series for each GPU or MIG slice of the chosen pods, labelled with the workload's `namespace` and `pod`."""
    metric = f"DCGM_FI_{field}"
    # An idle GPU names no pod, so its row gets the exporter's own name from the scrape.
    plain = 'namespace=~"$namespace", pod=~"$pod", pod!~"|.*dcgm-exporter.*"'
    forms = [f"{metric}{{{plain}, " + ", ".join(f'{pod}=""' for _, pod in _RENAMED) + "}"]
    for namespace, pod in _RENAMED:
        chosen = f'{metric}{{{namespace}=~"$namespace", {pod}=~"$pod", {pod}!=""}}'
        forms.append(_copied(_copied(chosen, namespace, "namespace"), pod, "pod"))
    return f"max by (namespace, pod, gpu, GPU_I_ID) (({' or '.join(forms)}) < {_BLANKS_FROM})"


def _copied(series: str, source: str, destination: str) -> str:
    return f'label_replace({series}, "{destination}", "$1", "{source}", "(.*)")'
