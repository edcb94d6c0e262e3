import jakarta.servlet.DispatcherType;
import jakarta.servlet.Filter;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import java.nio.charset.StandardCharsets;
import java.security.GeneralSecurityException;
import java.security.MessageDigest;
import java.util.EnumSet;
import java.util.HexFormat;
import java.util.Map;
import java.util.Objects;
import java.util.regex.Pattern;
import javax.crypto.Mac;
import javax.crypto.spec.SecretKeySpec;
import org.apache.hadoop.conf.Configuration;
import org.apache.iceberg.CatalogUtil;
import org.apache.iceberg.rest.RESTCatalogAdapter;
import org.apache.iceberg.rest.RESTCatalogServlet;
import org.eclipse.jetty.ee10.servlet.FilterHolder;
import org.eclipse.jetty.ee10.servlet.ServletContextHandler;
import org.eclipse.jetty.ee10.servlet.ServletHolder;
import org.eclipse.jetty.server.Server;
import org.eclipse.jetty.server.ServerConnector;

/** Its arguments are a directory, a user, a password, and the ports that want nothing, a token and a signature. */
public class Catalog {
    public static void main(String[] arguments) throws Exception {
        String dir = arguments[0], user = arguments[1], password = arguments[2];
        var hadoop = new Configuration();
        // The usual one keeps a checksum beside each file, and other writers do not.
        hadoop.set("fs.file.impl", "org.apache.hadoop.fs.RawLocalFileSystem");
        var settings = Map.of(
                "type", "jdbc",
                "uri", "jdbc:sqlite:" + dir + "/catalog.db",
                "clients", "1",
                "jdbc.schema-version", "V1",
                "jdbc.strict-mode", "true",
                "warehouse", "file://" + dir + "/warehouse");
        var adapter = new RESTCatalogAdapter(CatalogUtil.buildIcebergCatalog("tests", settings, hadoop));
        var context = new ServletContextHandler();
        context.addServlet(new ServletHolder(new RESTCatalogServlet(adapter)), "/*");
        Filter guard = (request, response, chain) -> {
            var http = (HttpServletRequest) request;
            String port = String.valueOf(request.getLocalPort());
            String given = Objects.toString(http.getHeader("Authorization"));
            boolean hasToken = given.equals("Bearer " + password)
                    || given.equals("Bearer client-credentials-token:sub=" + user)
                    || http.getRequestURI().equals("/v1/oauth/tokens");
            if (port.equals(arguments[3]) || (port.equals(arguments[4]) ? hasToken : isSigned(http, user, password))) {
                chain.doFilter(request, response);
            } else {
                ((HttpServletResponse) response).setStatus(401);
            }
        };
        context.addFilter(new FilterHolder(guard), "/*", EnumSet.of(DispatcherType.REQUEST));
        var server = new Server();
        for (int at = 3; at < arguments.length; at++) {
            var connector = new ServerConnector(server);
            connector.setHost("127.0.0.1");
            connector.setPort(Integer.parseInt(arguments[at]));
            server.addConnector(connector);
        }
        server.setHandler(context);
        server.start();
        System.out.println("serving");
    }

    /** Whether a request has AWS Signature Version 4 for the service `glue`. The body's hash is taken as it is given. */
    static boolean isSigned(HttpServletRequest request, String user, String password) {
        var pattern = Pattern.compile("AWS4-HMAC-SHA256 Credential=" + user + "/(.*/glue/aws4_request), SignedHeaders=(.*), Signature=(.*)");
        var parts = pattern.matcher(Objects.toString(request.getHeader("Authorization")));
        if (!parts.matches()) {
            return false;
        }
        var canonical = new StringBuilder(request.getMethod() + "\n" + request.getRequestURI().replace("%", "%25") + "\n");
        canonical.append(Objects.toString(request.getQueryString(), "")).append("\n");
        for (String name : parts.group(2).split(";")) {
            canonical.append(name + ":" + request.getHeader(name) + "\n");
        }
        canonical.append("\n" + parts.group(2) + "\n" + request.getHeader("x-amz-content-sha256"));
        try {
            byte[] hash = MessageDigest.getInstance("SHA-256").digest(bytes(canonical.toString()));
            String signed = String.join("\n", "AWS4-HMAC-SHA256", request.getHeader("x-amz-date"), parts.group(1), HexFormat.of().formatHex(hash));
            byte[] key = bytes("AWS4" + password);
            for (String part : parts.group(1).split("/")) {
                key = hmac(key, part);
            }
            return HexFormat.of().formatHex(hmac(key, signed)).equals(parts.group(3));
        } catch (GeneralSecurityException error) {
            throw new IllegalStateException(error);
        }
    }

    static byte[] hmac(byte[] key, String text) throws GeneralSecurityException {
        var mac = Mac.getInstance("HmacSHA256");
        mac.init(new SecretKeySpec(key, "HmacSHA256"));
        return mac.doFinal(bytes(text));
    }

    static byte[] bytes(String text) {
        return text.getBytes(StandardCharsets.UTF_8);
    }
}
