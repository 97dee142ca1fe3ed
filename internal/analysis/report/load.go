package report

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxFile = 16 << 20

var numbered = regexp.MustCompile(` \(\d+\)$`)

// readText reads a user's file, which may have a byte-order mark.
func readText(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(transform.NewReader(io.LimitReader(file, maxFile+1), unicode.BOMOverride(transform.Nop)))
	if len(data) > maxFile {
		err = errors.New("it is longer than the limit of 16 MiB")
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return data, nil
}

func readJSON[T any](path string) (value T, err error) {
	data, err := readText(path)
	if err != nil {
		return value, err
	}
	err = json.Unmarshal(data, &value)
	if err != nil {
		return value, fmt.Errorf("%s: %w", path, err)
	}
	return value, nil
}

// Load reads a report that --json wrote.
func Load(path string) (*Report, error) {
	r, err := readJSON[Report](path)
	switch {
	case err != nil:
		return nil, fmt.Errorf("%w; give a file that `gpuproc report --json` wrote", err)
	case r.Format != format:
		return nil, fmt.Errorf("%s is no gpuproc report; give a file that `gpuproc report --json` wrote", path)
	case r.Version > version:
		return nil, fmt.Errorf("%s is of version %d; use a newer gpuproc", path, r.Version)
	}
	if r.Version < 3 && r.Engine == nil { // These numbered a stage that came again.
		for i, p := range r.Stages {
			r.Stages[i].repeats = numbered.ReplaceAllString(p.Name, "")
		}
		r.Stages = addUpStages(r.Stages)
	}
	return &r, nil
}
