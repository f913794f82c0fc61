// A function that gives the UUID of a host name.
package main

import (
	"fmt"
	"net/http"

	"github.com/google/uuid"
)

// Handler answers with the version 5 UUID of the query's name.
func Handler(w http.ResponseWriter, r *http.Request) {
	name := r.URL.Query().Get("name")
	if name == "" {
		http.Error(w, "Give a host name, as in ?name=www.example.com", http.StatusBadRequest)
		return
	}
	fmt.Fprintln(w, uuid.NewSHA1(uuid.NameSpaceDNS, []byte(name)))
}
