// Shows what a WebAssembly function can see and do. The query is a verb and its argument, such as
// ?read=/secrets/default/db/password. The runtime's tests use it.
//
//	GOOS=wasip1 GOARCH=wasm go build -o probe.wasm .
package main

import (
	"io"
	"os"
	"strconv"
	"strings"
	"time"
)

var (
	calls int
	kept  [][]byte
)

func say(text string) {
	os.Stdout.WriteString(text)
}

func report(text string, err error) {
	if err != nil {
		text = "Status: 403\n\n" + err.Error()
	}
	say(text)
}

func main() {
	verb, argument, _ := strings.Cut(os.Getenv("QUERY_STRING"), "=")
	number, _ := strconv.Atoi(argument)
	switch verb {
	case "env":
		say(strings.Join(os.Environ(), "\n"))
	case "echo":
		say("Content-Type: application/octet-stream\nX-Length: " + os.Getenv("CONTENT_LENGTH") + "\n\n")
		io.Copy(os.Stdout, os.Stdin)
		os.Exit(number)
	case "read":
		content, err := os.ReadFile(argument)
		report(string(content), err)
	case "write":
		report("written", os.WriteFile(argument, []byte("x"), 0o600))
	case "log":
		os.Stderr.WriteString(strings.Repeat("a line\r\n", number) + "the end")
	case "allocate":
		for ; number > 0; number-- {
			kept = append(kept, make([]byte, 1<<20))
		}
		say("allocated")
	case "events":
		say("Content-Type: text/event-stream\n\ndata: first\n\n")
		time.Sleep(time.Hour)
	case "loop":
		os.Stderr.WriteString("looping\n")
		for {
			calls++
		}
	default:
		calls++
		say("call " + strconv.Itoa(calls))
	}
}
