package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"
)

const maxVariableBytes = 512 << 10

// platformVariables reads the header X-Fissile-Variables, which may be absent.
func platformVariables(header string) (map[string]string, error) {
	var variables map[string]string
	// The decoder's own error could quote a value.
	if header != "" && json.Unmarshal([]byte(header), &variables) != nil {
		return nil, errors.New("the header X-Fissile-Variables is not a JSON object of texts")
	}
	return variables, checkVariables(variables)
}

// checkVariables says why a function's variables can't be set. The error holds no value.
func checkVariables(variables map[string]string) error {
	size := 0
	for name, value := range variables {
		if name == "" || strings.ContainsAny(name, "=\x00") {
			return errors.New("a variable's name is empty, or holds '=' or a NUL byte")
		}
		if strings.Contains(value, "\x00") {
			return fmt.Errorf("the variable %s must be text without a NUL byte", name)
		}
		size += len(name) + len(value)
	}
	if size > maxVariableBytes {
		return fmt.Errorf("the variables are larger than the limit of %d KiB", maxVariableBytes>>10)
	}
	return nil
}

func setVariables(variables map[string]string) error {
	for name, value := range variables {
		if err := os.Setenv(name, value); err != nil {
			return fmt.Errorf("the variable %s can't be set: %w", name, err)
		}
	}
	// Go reads TZ only the first time that it needs the local zone, which may have been already.
	if name, found := variables["TZ"]; found {
		if zone, err := time.LoadLocation(strings.TrimPrefix(name, ":")); err == nil {
			time.Local = zone
		}
	}
	return nil
}
