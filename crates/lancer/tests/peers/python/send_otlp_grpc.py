"""Sends logs with the official OpenTelemetry exporter for gRPC, and checks how it is refused."""

import pathlib
import sys

import grpc
from opentelemetry.exporter.otlp.proto.grpc.log_exporter import OTLPLogExporter
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2_grpc import LogsServiceStub
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import BatchLogRecordProcessor

address, trusted, token = sys.argv[1:]
credentials = grpc.ssl_channel_credentials(pathlib.Path(trusted).read_bytes())
headers = {"authorization": f"Bearer {token}", "x-lancer-stream": "app"}
direct = (("grpc.enable_http_proxy", 0),)

for compression in grpc.Compression:
    exporter = OTLPLogExporter(
        f"https://{address}",
        credentials=credentials,
        headers=headers,
        compression=compression,
        channel_options=direct,
    )
    provider = LoggerProvider()
    provider.add_log_record_processor(BatchLogRecordProcessor(exporter))
    for n in range(1000):
        provider.get_logger("python").emit(body="paid in €", attributes={"n": n})
    provider.shutdown()


def request(*sizes):
    records = [{"body": {"string_value": "x" * size}} for size in sizes]
    return ExportLogsServiceRequest(resource_logs=[{"scope_logs": [{"log_records": records}]}])


def refusal(call, message, **changed):
    try:
        call(message, metadata=list({**headers, **changed}.items()))
    except grpc.RpcError as error:
        return error.code().name


channel = grpc.secure_channel(address, credentials, direct)
export = LogsServiceStub(channel).Export
assert refusal(export, request(1), authorization="Bearer wrong") == "UNAUTHENTICATED"
assert refusal(export, request(1), **{"x-lancer-stream": "other"}) == "PERMISSION_DENIED"
assert refusal(export, request(*[3 << 20] * 11)) == "INVALID_ARGUMENT"
traces = channel.unary_unary("/opentelemetry.proto.collector.trace.v1.TraceService/Export")
assert refusal(traces, b"") == "UNIMPLEMENTED"
answer = export(request(5 << 20, 3 << 20, 3 << 20), metadata=list(headers.items()))
assert answer.partial_success.rejected_log_records == 1
