import com.sun.net.httpserver.HttpServer;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.NetworkInterface;
import java.net.URI;

/** Serves a page, fetches it, and names the interface that it came over. */
public class Loopback {
    public static void main(String[] arguments) throws Exception {
        var server = HttpServer.create(new InetSocketAddress(0), 0);
        server.createContext("/", exchange -> {
            exchange.sendResponseHeaders(200, 0);
            exchange.getResponseBody().write("hello".getBytes());
            exchange.close();
        });
        server.start();
        var page = URI.create("http://localhost:" + server.getAddress().getPort()).toURL().openStream();
        var device = NetworkInterface.getByInetAddress(InetAddress.getLocalHost());
        System.out.println(new String(page.readAllBytes()) + " " + device.getName());
        server.stop(0);
    }
}
