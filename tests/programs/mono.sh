# needs: mono-mcs
cat >Main.cs <<'END'
using System;
using System.Diagnostics;
using System.Linq;
using System.Net;
using System.Threading.Tasks;

class Program {
    static void Main() {
        var listener = new HttpListener { Prefixes = { "http://127.0.0.1:8000/" } };
        listener.Start();
        var sum = Enumerable.Range(1, 1000).AsParallel().Sum(n => n * n).ToString();
        Task.Run(() => listener.GetContext().Response.Close(sum.Select(digit => (byte)digit).ToArray(), true));
        var reply = new WebClient().DownloadString("http://127.0.0.1:8000/");
        Process.Start(new ProcessStartInfo("echo", reply) { UseShellExecute = false }).WaitForExit();
    }
}
END
mcs Main.cs
prints 333833500 mono Main.exe
