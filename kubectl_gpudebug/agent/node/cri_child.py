"""Asks a container runtime about pods: SOCKET POD_UID... in, and `why_no_return_probes` by UID out, as JSON.

It is a process of its own, so that gRPC's threads and memory are gone once it has answered.
"""

import json
import sys
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, message_factory, text_format

from kubectl_gpudebug.pod_annotation import why_no_return_probes

_CALL_WITHIN_S = 5.0
_MAX_ANSWER_BYTES = 4 << 20  # Kubernetes allows a pod 256 KiB of annotations
_UID_LABEL = "io.kubernetes.pod.uid"
_METHOD = "/runtime.v1.RuntimeService/ListPodSandbox"
# The fields that we use of k8s.io/cri-api's runtime/v1/api.proto. On the wire, a map is a list of pairs.
_MESSAGES = """
name: "cri.proto" syntax: "proto3"
message_type { name: "Pair"
  field { name: "key" number: 1 type: TYPE_STRING } field { name: "value" number: 2 type: TYPE_STRING } }
message_type { name: "Filter" field { name: "label_selector" number: 3 type_name: "Pair" label: LABEL_REPEATED } }
message_type { name: "Request" field { name: "filter" number: 1 type_name: "Filter" } }
message_type { name: "Sandbox" field { name: "annotations" number: 6 type_name: "Pair" label: LABEL_REPEATED } }
message_type { name: "Response" field { name: "items" number: 1 type_name: "Sandbox" label: LABEL_REPEATED } }
"""


def ask(socket: str, uids: list[str]) -> dict[str, str | None]:
    """A pod that the runtime does not know is left out."""
    kinds: Any = message_factory.GetMessages([text_format.Parse(_MESSAGES, descriptor_pb2.FileDescriptorProto())])
    request, response = kinds["Request"], kinds["Response"]
    options = {
        "grpc.max_receive_message_length": _MAX_ANSWER_BYTES,
        "grpc.default_authority": "localhost",  # some servers refuse a path here
        "grpc.enable_http_proxy": 0,
    }
    answers = {}
    with grpc.insecure_channel(f"unix:{socket}", list(options.items())) as channel:
        call = channel.unary_unary(_METHOD, request.SerializeToString, response.FromString)
        for uid in uids:
            wanted = request(filter={"label_selector": [{"key": _UID_LABEL, "value": uid}]})
            if sandboxes := call(wanted, timeout=_CALL_WITHIN_S).items:
                # A pod whose sandbox was made anew has several.
                reasons = (why_no_return_probes({p.key: p.value for p in each.annotations}) for each in sandboxes)
                answers[uid] = next(filter(None, reasons), None)
    return answers


if __name__ == "__main__":
    try:
        print(json.dumps(ask(sys.argv[1], sys.argv[2:])))
    except grpc.RpcError as error:
        sys.exit(f"{error.code().name}: {error.details()}")
