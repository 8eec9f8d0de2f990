import java.net.URI;
import java.net.http.*;

/** Prints the page at a URL, with the token in $TOKEN. */
public class Fetch {
    public static void main(String[] args) throws Exception {
        var request = HttpRequest.newBuilder(URI.create(args[0]))
                .header("Authorization", "Bearer " + System.getenv("TOKEN"));
        System.out.print(HttpClient.newHttpClient().send(request.build(), HttpResponse.BodyHandlers.ofString()).body());
    }
}
