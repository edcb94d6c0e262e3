import io.opentelemetry.api.common.AttributeKey;
import io.opentelemetry.exporter.otlp.logs.OtlpGrpcLogRecordExporter;
import io.opentelemetry.sdk.logs.SdkLoggerProvider;
import io.opentelemetry.sdk.logs.export.BatchLogRecordProcessor;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.concurrent.TimeUnit;

/** Sends logs with the official OpenTelemetry exporter for gRPC: URL, the authority's file, and a token. */
public class SendOtlp {
    public static void main(String[] arguments) throws Exception {
        for (String compression : new String[] {"none", "gzip"}) {
            var exporter = OtlpGrpcLogRecordExporter.builder()
                    .setEndpoint(arguments[0])
                    .setTrustedCertificates(Files.readAllBytes(Path.of(arguments[1])))
                    .addHeader("Authorization", "Bearer " + arguments[2])
                    .addHeader("X-Lancer-Stream", "app")
                    .setCompression(compression)
                    .build();
            var provider = SdkLoggerProvider.builder()
                    .addLogRecordProcessor(BatchLogRecordProcessor.builder(exporter).build())
                    .build();
            for (long n = 0; n < 1000; n++) {
                provider.get("java").logRecordBuilder().setBody("paid in \u20ac").setAttribute(AttributeKey.longKey("n"), n).emit();
            }
            provider.shutdown().join(60, TimeUnit.SECONDS);
        }
        System.exit(0);
    }
}
