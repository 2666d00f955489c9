"""A stand-in for NVIDIA's dcgm-exporter: its default counters in its text format, with figures that a test chooses.

text = scrape([Device(0, pod="trainer", namespace="ml", utilization_pct=80), Device(1)])
with serving(lambda: text) as url: ...     # on this machine's loopback
start_exporter(namespace, text)            # a pod on the test cluster, labelled as the GPU operator's
"""

import contextlib
import http.server
import threading
from dataclasses import dataclass, field

PORT = 9400
BLANK = 9223372036854775794
LAYOUTS = {
    "operator": {"app": "nvidia-dcgm-exporter"},
    "helm": {"app.kubernetes.io/name": "dcgm-exporter"},
    "gke": {"app.kubernetes.io/name": "gke-managed-dcgm-exporter"},
}
# The labels for the UUID, the node, the container, the namespace and the pod.
_LABEL_NAMES = {
    "current": ("UUID", "hostname", "container", "namespace", "pod"),
    "4.x": ("UUID", "Hostname", "container", "namespace", "pod"),
    "legacy": ("uuid", "Hostname", "container_name", "pod_namespace", "pod_name"),
    "exported": ("UUID", "Hostname", "exported_container", "exported_namespace", "exported_pod"),
}
_COUNTERS = ("ENERGY_CONSUMPTION", "REPLAY_COUNTER", "BANDWIDTH_TOTAL", "REMAPPED_ROWS")
_SERVER = """
import http.server, os
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        body = os.environ["SCRAPE"].encode()
        self.send_response(200)
        self.send_header("Content-Type", "text/plain; version=0.0.4")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
server = http.server.ThreadingHTTPServer(("", int(os.environ["PORT"])), Handler)
print("serving", flush=True)
server.serve_forever()
"""


@dataclass(frozen=True)
class Device:
    """One row: a GPU or a MIG slice, with the pod that holds it, if any. A shared GPU has a row for each pod."""

    index: int
    pod: str = ""
    namespace: str = "default"
    container: str = "main"
    node: str = "node-1"
    uuid: str = ""
    model: str = "NVIDIA H100 80GB HBM3"
    mig: tuple[str, int] | None = None
    utilization_pct: float = 0
    used_mib: float = 1024
    total_mib: float = 81559
    power_w: float = 250.5
    temperature_c: float = 55
    fields: dict = field(default_factory=dict)
    """More or other values, by name without `DCGM_FI_`. None leaves one out."""

    def values(self):
        busy = self.utilization_pct / 100
        utilization = {"DEV_GPU_UTIL": self.utilization_pct, "DEV_MEM_COPY_UTIL": 12, "DEV_ENC_UTIL": 0}
        return {
            "DEV_SM_CLOCK": 1980,
            "DEV_MEM_CLOCK": 2619,
            "DEV_MEMORY_TEMP": 48,
            "DEV_GPU_TEMP": self.temperature_c,
            "DEV_POWER_USAGE": self.power_w,
            "DEV_TOTAL_ENERGY_CONSUMPTION": 912345678901,
            "DEV_PCIE_REPLAY_COUNTER": 0,
            **({} if self.mig else {**utilization, "DEV_DEC_UTIL": 0}),
            "DEV_XID_ERRORS": 0,
            "DEV_FB_FREE": self.total_mib - self.used_mib - 479,
            "DEV_FB_USED": self.used_mib,
            "DEV_FB_RESERVED": 479,
            "DEV_UNCORRECTABLE_REMAPPED_ROWS": 0,
            "DEV_CORRECTABLE_REMAPPED_ROWS": 0,
            "DEV_ROW_REMAP_FAILURE": 0,
            "DEV_NVLINK_BANDWIDTH_TOTAL": 0,
            "DEV_VGPU_LICENSE_STATUS": 0,
            "PROF_GR_ENGINE_ACTIVE": f"{busy:f}",
            "PROF_PIPE_TENSOR_ACTIVE": f"{busy / 2:f}",
            "PROF_DRAM_ACTIVE": f"{busy / 4:f}",
            "PROF_PCIE_TX_BYTES": 2_000_000,
            "PROF_PCIE_RX_BYTES": 90_000_000,
            **self.fields,
        }

    def labels(self, style):
        uuid, node, *owner = _LABEL_NAMES[style]
        labels = {
            "gpu": self.index,
            uuid: self.uuid or f"GPU-{self.node}-{self.index}",
            "pci_bus_id": f"00000000:{0x18 + self.index:02X}:00.0",
            "device": f"nvidia{self.index}",
            "modelName": self.model,
            **({"GPU_I_PROFILE": self.mig[0], "GPU_I_ID": self.mig[1]} if self.mig else {}),
            node: self.node,
            "DCGM_FI_DRIVER_VERSION": "575.57.08",
        }
        if style == "exported":
            labels |= {"container": "exporter", "namespace": "gpu-operator", "pod": "nvidia-dcgm-exporter-x7k2p"}
        if self.pod:
            labels |= dict(zip(owner, (self.container, self.namespace, self.pod), strict=True))
        return ",".join(f'{name}="{_escaped(value)}"' for name, value in labels.items())


def scrape(devices, style="current"):
    """`style` is a key of `_LABEL_NAMES`; "exported" is what Prometheus makes of the labels."""
    families = {}
    for device in devices:
        labels = device.labels(style)
        for name, value in device.values().items():
            if value is not None:
                families.setdefault(f"DCGM_FI_{name}", []).append(f"DCGM_FI_{name}{{{labels}}} {value}\n")
    return "".join(
        f"# HELP {name} A stand-in's figure.\n# TYPE {name} {'counter' if name.endswith(_COUNTERS) else 'gauge'}\n"
        + "".join(rows)
        for name, rows in families.items()
    )


@contextlib.contextmanager
def serving(text):
    """Serves what `text()` returns, and gives the URL."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            body = text().encode()
            self.send_response(200)
            self.send_header("Content-Type", "text/plain; version=0.0.4")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/metrics"
        finally:
            server.shutdown()


def start_exporter(namespace, text, name="dcgm-exporter", layout="operator", listens_on=PORT):
    """Every `top` on the cluster finds it, so let `text` name only the test's own pods and UUIDs."""
    pod = namespace.start_pod(
        name,
        ["python3", "-c", _SERVER],
        gpus=0,
        labels=LAYOUTS[layout],
        env={"SCRAPE": text, "PORT": str(listens_on)},
        ports=[{"name": "metrics", "containerPort": PORT}],
    )
    pod.wait_for_log("serving")
    return pod


def _escaped(value):
    return str(value).replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")
