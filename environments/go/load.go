package main

import (
	"context"
	"crypto/sha256"
	"debug/elf"
	"errors"
	"fmt"
	"go/token"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"plugin"
	"runtime"
	"slices"
	"strings"
)

// load opens a package's plugin and adapts the symbol that the entry point names.
func load(path, entryPoint string, open func(string) (*plugin.Plugin, error)) (handler http.Handler, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic while loading: %v", cause)
		}
	}()
	if path, err = findPlugin(path); err != nil {
		return nil, err
	}
	opened, err := open(path)
	if err != nil {
		const advice = "A Go function must be built from source by this environment's builder, with"
		return nil, fmt.Errorf("%w\n%s %s", err, advice, runtime.Version())
	}
	symbol, err := opened.Lookup(entryPoint)
	if err != nil {
		return nil, fmt.Errorf("the package has no symbol %q; it exports: %s", entryPoint, exports(path, opened))
	}
	if handler = adapt(symbol); handler == nil {
		return nil, fmt.Errorf("%s has the type %T, which is not an HTTP handler", entryPoint, symbol)
	}
	return handler, nil
}

// withFileName names the package in an error as its user knows it, and not by the platform's path.
func withFileName(err error, path, escapedName string) error {
	name, _ := url.PathUnescape(escapedName)
	name = firstOf(name, "package")
	// The plugin package also reports the path with its links resolved.
	resolved, _ := filepath.EvalSymlinks(path)
	return errors.New(strings.NewReplacer(firstOf(resolved, path), name, path, name).Replace(err.Error()))
}

// plugins holds those that a host of many functions has opened, by the digest of their files. Each
// function has its own copy of its package, and Go refuses the same plugin from a second path.
type plugins map[[sha256.Size]byte]*plugin.Plugin

func (p plugins) open(path string) (*plugin.Plugin, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	digest := sha256.Sum256(content)
	if p[digest] == nil {
		p[digest], err = plugin.Open(path)
	}
	return p[digest], err
}

func adapt(symbol plugin.Symbol) http.Handler {
	switch function := symbol.(type) {
	case func(http.ResponseWriter, *http.Request):
		return http.HandlerFunc(function)
	case func(context.Context, http.ResponseWriter, *http.Request):
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { function(r.Context(), w, r) })
	case *func(http.ResponseWriter, *http.Request):
		return http.HandlerFunc(*function)
	case *http.Handler:
		return *function
	case http.Handler:
		return function
	}
	return nil
}

// findPlugin gives the file itself, or a folder's first file.
func findPlugin(path string) (string, error) {
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return path, err
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return "", err
	}
	for _, entry := range entries {
		if !entry.IsDir() && !strings.HasPrefix(entry.Name(), ".") {
			return filepath.Join(path, entry.Name()), nil
		}
	}
	return "", fmt.Errorf("the package has no plugin file")
}

// exports lists a plugin's handlers. The plugin package can't, so the names come from the file.
func exports(path string, opened *plugin.Plugin) string {
	file, err := elf.Open(path)
	if err != nil {
		return "unknown"
	}
	defer file.Close()
	symbols, _ := file.DynamicSymbols()
	var names []string
	for _, candidate := range symbols {
		name := candidate.Name[strings.LastIndexByte(candidate.Name, '.')+1:]
		if !token.IsExported(name) {
			continue
		}
		if symbol, err := opened.Lookup(name); err == nil && adapt(symbol) != nil {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return firstOf(strings.Join(slices.Compact(names), ", "), "no handler")
}
