package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"plugin"
	"strconv"
	"strings"
	"sync"
)

// JSON can take six bytes for each byte of the variables.
const maxLoadRequestBytes = 4 << 20

// host speaks the environment protocol. A host of one function keeps it under the empty selector.
type host struct {
	many     bool
	changing sync.Mutex
	handlers sync.Map
	opened   plugins
	// Whether a function's variables have been set in this process.
	hasVariables bool
}

// loadRequest is the body of /v2/specialize, /v3/specialize or /v2/unload.
type loadRequest struct {
	Filepath         string
	FunctionName     string
	Selector         string
	FunctionMetadata struct{ UID string }
	Variables        map[string]string
}

func (h *host) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	path := r.URL.Path
	isLoad := path == "/specialize" || path == "/v2/specialize" || path == "/v3/specialize"
	switch {
	case r.Method == http.MethodPost && (isLoad || path == "/v2/unload" && h.many):
		if status, err := h.obey(r); err != nil {
			http.Error(w, err.Error(), status)
		}
	case path == "/healthz" && r.Method == http.MethodGet:
	default:
		selector := ""
		if h.many {
			selector = firstOf(r.Header.Get("X-Fission-Function-Selector"), r.Header.Get("X-Fission-Function-Uid"))
		}
		if handler, found := h.handlers.Load(selector); found {
			// A Unix socket's peer has no address, and functions expect a host and a port.
			if !strings.Contains(r.RemoteAddr, ":") {
				r.RemoteAddr = "127.0.0.1:0"
			}
			handler.(http.Handler).ServeHTTP(w, r)
		} else {
			http.Error(w, "the function is not loaded", http.StatusInternalServerError)
		}
	}
}

func (h *host) obey(r *http.Request) (int, error) {
	var body loadRequest
	if r.URL.Path != "/specialize" {
		if err := json.NewDecoder(io.LimitReader(r.Body, maxLoadRequestBytes)).Decode(&body); err != nil {
			return http.StatusBadRequest, fmt.Errorf("invalid request body: %w", err)
		}
	}
	selector := ""
	if h.many {
		selector = firstOf(body.Selector, body.FunctionMetadata.UID)
	}

	h.changing.Lock()
	defer h.changing.Unlock()
	if r.URL.Path == "/v2/unload" {
		h.handlers.Delete(selector)
		return http.StatusOK, nil
	}
	if _, loaded := h.handlers.Load(selector); loaded {
		return http.StatusBadRequest, fmt.Errorf("a function is already loaded")
	}
	if h.hasVariables {
		return http.StatusBadRequest, fmt.Errorf("this host has the variables of a function that failed to load")
	}
	if err := h.takeVariables(r, body.Variables); err != nil {
		return http.StatusBadRequest, err
	}
	path := firstOf(body.Filepath, filepath.Join(setting("USERFUNCVOL", "/userfunc"), "user"))
	open := plugin.Open
	if h.many {
		open = h.opened.open
	}
	handler, err := load(path, firstOf(body.FunctionName, "Handler"), open)
	if err != nil {
		err = withFileName(err, path, r.Header.Get("X-Fissile-File-Name"))
		fmt.Fprintln(os.Stderr, err)
		return http.StatusInternalServerError, err
	}
	if count, err := strconv.Atoi(r.Header.Get("X-Fissile-Requests-Per-Pod")); err == nil && count > 0 {
		handler = limited{handler: handler, slots: make(chan struct{}, count)}
	}
	h.handlers.Store(selector, handler)
	return http.StatusOK, nil
}

// takeVariables sets the platform's variables, and over them the function's own.
func (h *host) takeVariables(r *http.Request, own map[string]string) error {
	if r.URL.Path != "/v3/specialize" {
		own = nil
	} else if h.many {
		return fmt.Errorf("a host of many functions can't give one of them variables of its own")
	}
	if h.many {
		return nil
	}
	platform, err := platformVariables(r.Header.Get("X-Fissile-Variables"))
	if err != nil {
		return err
	}
	if err := checkVariables(own); err != nil {
		return err
	}
	h.hasVariables = len(platform)+len(own) > 0
	if err := setVariables(platform); err != nil {
		return err
	}
	return setVariables(own)
}
