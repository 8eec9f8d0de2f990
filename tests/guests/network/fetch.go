// Fetches the URL that it is given. With none, it serves a page, fetches that, and names its interface.
package main

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func fetch(url string) string { return string(must(io.ReadAll(must(http.Get(url)).Body))) }

func main() {
	if len(os.Args) > 1 {
		fmt.Print(fetch(os.Args[1]))
		return
	}
	listener := must(net.Listen("tcp", "localhost:0"))
	go http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") }))
	fmt.Println(fetch("http://"+listener.Addr().String()), must(net.Interfaces())[0].Name)
}
