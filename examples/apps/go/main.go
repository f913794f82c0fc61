// Notes is a small web service that keeps notes in memory.
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strconv"
	"sync"
	"syscall"
)

const maxNoteBytes = 64 << 10

type notebook struct {
	mutex sync.Mutex
	notes []string
}

func (n *notebook) list(w http.ResponseWriter, _ *http.Request) {
	n.mutex.Lock()
	notes := append([]string{}, n.notes...)
	n.mutex.Unlock()
	w.Header().Set("Content-Type", "application/json")
	json.NewEncoder(w).Encode(notes)
}

func (n *notebook) add(w http.ResponseWriter, r *http.Request) {
	text, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxNoteBytes))
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	n.mutex.Lock()
	n.notes = append(n.notes, string(text))
	id := len(n.notes)
	n.mutex.Unlock()
	http.Redirect(w, r, fmt.Sprintf("/notes/%d", id), http.StatusSeeOther)
}

func (n *notebook) show(w http.ResponseWriter, r *http.Request) {
	n.mutex.Lock()
	notes := n.notes
	n.mutex.Unlock()
	id, err := strconv.Atoi(r.PathValue("id"))
	if err != nil || id < 1 || id > len(notes) {
		http.NotFound(w, r)
		return
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	io.WriteString(w, notes[id-1])
}

func main() {
	var notes notebook
	routes := http.NewServeMux()
	routes.HandleFunc("GET /notes", notes.list)
	routes.HandleFunc("POST /notes", notes.add)
	routes.HandleFunc("GET /notes/{id}", notes.show)
	routes.Handle("GET /", http.FileServer(http.Dir("static")))

	address := net.JoinHostPort(os.Getenv("HOST"), cmp.Or(os.Getenv("PORT"), "8080"))
	server := &http.Server{Addr: address, Handler: routes}
	stopping, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	go func() {
		log.Printf("listening on %s", address)
		if err := server.ListenAndServe(); !errors.Is(err, http.ErrServerClosed) {
			log.Fatal(err)
		}
	}()

	<-stopping.Done()
	if err := server.Shutdown(context.Background()); err != nil {
		log.Fatal(err)
	}
}
