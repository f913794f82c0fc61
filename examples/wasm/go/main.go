// An ordinary Go HTTP handler as a WebAssembly function.
//
//	GOOS=wasip1 GOARCH=wasm go build -o hi.wasm .
package main

import (
	"fmt"
	"log"
	"net/http"
	"net/http/cgi"
)

func greet(w http.ResponseWriter, r *http.Request) {
	name := r.FormValue("name")
	if name == "" {
		name = "world"
	}
	log.Printf("greeting %q", name)
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	fmt.Fprintf(w, "Hello, %s!\n", name)
}

func main() {
	if err := cgi.Serve(http.HandlerFunc(greet)); err != nil {
		log.Fatal(err)
	}
}
