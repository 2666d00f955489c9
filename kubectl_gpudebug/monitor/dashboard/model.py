"""The panels, as Grafana's JSON model."""

import itertools
from collections.abc import Iterator

from kubectl_gpudebug.monitor import metrics
from kubectl_gpudebug.monitor.dashboard.panels import ROWS, Panel
from kubectl_gpudebug.monitor.manifest.settings import Manifest

_SOURCE = {"type": "prometheus", "uid": "${datasource}"}
_WIDTH = 24
_HEIGHTS = {"stat": 3, "table": 6, "timeseries": 8}
_TABLE_COLUMNS = ("namespace", "pod", "container", "finding", "severity", "category")
_SEVERITY_COLOURS = {"critical": "red", "warning": "orange", "info": "blue"}
_ON_TIME_RANGE_CHANGE = 2
_SHARED_CROSSHAIR = 1


def dashboard() -> Manifest:
    traced = metrics.CONTAINER_INFO.name
    variables = [
        {"name": "datasource", "label": "Data source", "type": "datasource", "query": "prometheus"},
        _variable("namespace", f"label_values({traced}, namespace)"),
        _variable("pod", f'label_values({traced}{{namespace=~"$namespace"}}, pod)'),
    ]
    return {
        "uid": "gpu-debug",
        "title": "GPU pods (gpu-debug)",
        "description": "CUDA calls from the gpu-debug monitor, beside dcgm-exporter's hardware figures.",
        "tags": ["gpu", "cuda", "gpu-debug"],
        "schemaVersion": 39,
        "editable": True,
        "graphTooltip": _SHARED_CROSSHAIR,
        "refresh": "30s",
        "time": {"from": "now-1h", "to": "now"},
        "templating": {"list": variables},
        "panels": [{"id": id, **panel} for id, panel in zip(itertools.count(1), _laid_out())],
    }


def _variable(name: str, query: str) -> Manifest:
    return {
        "name": name,
        "label": name.capitalize(),
        "type": "query",
        "datasource": _SOURCE,
        "query": query,
        "refresh": _ON_TIME_RANGE_CHANGE,
        "sort": 1,
        "multi": True,
        "includeAll": True,
        "allValue": ".+",
        "current": {"text": "All", "value": "$__all"},
    }


def _laid_out() -> Iterator[Manifest]:
    top = 0
    for title, lines in ROWS.items():
        place = {"x": 0, "y": top, "w": _WIDTH, "h": 1}
        yield {"type": "row", "title": title, "collapsed": False, "panels": [], "gridPos": place}
        top += 1
        for line in lines:
            width, height = _WIDTH // len(line), _HEIGHTS[line[0].form]
            for column, panel in enumerate(line):
                yield _panel(panel) | {"gridPos": {"x": column * width, "y": top, "w": width, "h": height}}
            top += height


def _panel(panel: Panel) -> Manifest:
    is_graph = panel.form == "timeseries"
    target = {"refId": "A", "datasource": _SOURCE, "expr": panel.query, "range": is_graph, "instant": not is_graph}
    target |= {"format": "table"} if panel.form == "table" else {"legendFormat": panel.legend}
    return {
        "type": panel.form,
        "title": panel.title,
        "description": panel.description,
        "datasource": _SOURCE,
        "targets": [target],
        **{"timeseries": _graph, "stat": _stat, "table": _table}[panel.form](panel),
    }


def _graph(panel: Panel) -> Manifest:
    defaults = {
        "unit": panel.unit,
        "min": 0,
        **({"max": panel.highest} if panel.highest else {}),
        "color": {"mode": "palette-classic"},
        "custom": {"drawStyle": "line", "lineWidth": 1, "fillOpacity": 0, "showPoints": "never", "spanNulls": False},
    }
    options = {
        "legend": {"showLegend": True, "displayMode": "list", "placement": "bottom", "calcs": []},
        "tooltip": {"mode": "multi", "sort": "desc"},
    }
    return {"fieldConfig": {"defaults": defaults, "overrides": []}, "options": options}


def _stat(panel: Panel) -> Manifest:
    options = {"reduceOptions": {"calcs": ["lastNotNull"]}, "colorMode": "none", "graphMode": "none"}
    defaults = {"unit": panel.unit, "decimals": 0, "noValue": "n/a"}
    return {"fieldConfig": {"defaults": defaults, "overrides": []}, "options": options}


def _table(_: Panel) -> Manifest:
    colours = {severity: {"color": colour} for severity, colour in _SEVERITY_COLOURS.items()}
    coloured = {
        "matcher": {"id": "byName", "options": "severity"},
        "properties": [
            {"id": "mappings", "value": [{"type": "value", "options": colours}]},
            {"id": "custom.cellOptions", "value": {"type": "color-text"}},
        ],
    }
    columns = {
        "excludeByName": {"Time": True, "Value": True},
        "indexByName": {name: index for index, name in enumerate(_TABLE_COLUMNS)},
    }
    return {
        "fieldConfig": {"defaults": {}, "overrides": [coloured]},
        "options": {"showHeader": True, "sortBy": [{"displayName": "severity", "desc": False}]},
        "transformations": [{"id": "organize", "options": columns}],
    }
