package report

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/gpuproc/gpuproc/internal/format/text"
	"github.com/gpuproc/gpuproc/internal/model/opt"
	"github.com/gpuproc/gpuproc/internal/store/timerange"
)

// spread is inference-perf's summary of one quantity. Its early versions call the median p50.
type spread struct{ Mean, Median, P50, P90, P99 *float64 }

// clientFile is inference-perf's lifecycle metrics, of the run or of a stage, or the result of `vllm bench serve`.
type clientFile struct {
	Successes struct {
		Count        *float64
		Latency      map[string]spread
		Throughput   map[string]*float64
		PromptLen    spread `json:"prompt_len"`
		PromptTokens spread `json:"prompt_tokens"`
		OutputLen    spread `json:"output_len"`
		OutputTokens spread `json:"output_tokens"`
	}
	Failures struct{ Count float64 }
	// flat holds the keys of `vllm bench serve`.
	flat map[string]any
}

// UnmarshalJSON implements json.Unmarshaler.
func (f *clientFile) UnmarshalJSON(data []byte) error {
	type plain clientFile
	return cmp.Or(json.Unmarshal(data, (*plain)(f)), json.Unmarshal(data, &f.flat))
}

var latencyNames = []string{"request_latency", "time_to_first_token", "time_per_output_token"}

func (f *clientFile) inferencePerf() (values Values) {
	set := func(key string, v *float64) {
		if v != nil {
			values.set(key, opt.Some(*v))
		}
	}
	s := &f.Successes
	set("prompt_tokens_per_second", s.Throughput["input_tokens_per_sec"])
	set("output_tokens_per_second", s.Throughput["output_tokens_per_sec"])
	set("requests_per_second", s.Throughput["requests_per_sec"])
	for _, name := range latencyNames {
		latency := s.Latency[name]
		set("avg_"+name, latency.Mean)
		set("median_"+name, cmp.Or(latency.Median, latency.P50))
		set("p90_"+name, latency.P90)
		set("p99_"+name, latency.P99)
	}
	set("total_requests", s.Count)
	set("avg_prompt_tokens", cmp.Or(s.PromptTokens.Mean, s.PromptLen.Mean))
	set("avg_output_tokens", cmp.Or(s.OutputLen.Mean, s.OutputTokens.Mean))
	return values
}

func (f *clientFile) number(key string) opt.Float {
	v, ok := f.flat[key].(float64)
	return opt.Float{Value: v, OK: ok}
}

func (f *clientFile) benchServe() (values Values) {
	input, output, requests := f.number("total_input_tokens"), f.number("total_output_tokens"), f.number("completed")
	values.set("prompt_tokens_per_second", input.Over(f.number("duration")))
	values.set("output_tokens_per_second", f.number("output_throughput"))
	values.set("requests_per_second", f.number("request_throughput"))
	// It writes a latency of 0 if no request has succeeded.
	for i, theirs := range []string{"e2el", "ttft", "tpot"} {
		for _, prefix := range [][2]string{{"avg_", "mean_"}, {"median_", "median_"}, {"p90_", "p90_"}, {"p99_", "p99_"}} {
			if v := f.number(prefix[1] + theirs + "_ms"); v.Value > 0 {
				values.set(prefix[0]+latencyNames[i], v.Times(1e-3))
			}
		}
	}
	values.set("total_requests", requests)
	values.set("avg_prompt_tokens", input.Over(requests))
	values.set("avg_output_tokens", output.Over(requests))
	return values
}

// Client is what a load generator says of a run.
type Client struct {
	// Summary is of the whole run. There may be only stages.
	Summary Values
	stages  []clientStage
	files   []clientFacts
}

type clientStage struct {
	// name is the file's, and order sorts the stages as they ran.
	name, order string
	// numbered says that the name is inference-perf's, which holds no name of the user's.
	numbered bool
	values   Values
}

const (
	summaryFile  = "summary_lifecycle_metrics.json"
	clientRemedy = "give inference-perf's " + summaryFile + " or its directory, or results of `vllm bench serve --save-result`"
)

var stageFile = regexp.MustCompile(`^stage_(\d+)_lifecycle_metrics\.json$`)

func isLifecycleFile(name string) bool { return name == summaryFile || stageFile.MatchString(name) }

// isResultFile passes over the copy in another format that `vllm bench serve` may write.
func isResultFile(name string) bool {
	return filepath.Ext(name) == ".json" && !strings.HasSuffix(name, ".pytorch.json")
}

// ClientFiles returns the files that LoadClient reads for a path, and those of a given name that it would read if they were there.
func ClientFiles(path, name string) []string {
	if path == "" {
		return nil
	}
	paths, directories := clientPaths(path), []string{}
	info, err := os.Stat(path)
	switch matches, _ := filepath.Match(filepath.Base(path), name); {
	case err != nil && matches:
		directories, _ = filepath.Glob(filepath.Dir(path))
	case err == nil && info.IsDir():
		if isLifecycleFile(name) || (isResultFile(name) && !isLifecycleFile(filepath.Base(paths[0]))) {
			directories = []string{path}
		}
	case filepath.Base(path) == summaryFile && isLifecycleFile(name):
		directories = []string{filepath.Dir(path)}
	}
	for _, directory := range directories {
		paths = append(paths, filepath.Join(directory, name))
	}
	return paths
}

// clientPaths returns the files that a file, a directory or a pattern stands for. A summary brings the stages beside it.
func clientPaths(path string) []string {
	inDirectory := func(directory string, wanted func(name string) bool) (paths []string) {
		entries, _ := os.ReadDir(directory)
		for _, entry := range entries {
			if wanted(entry.Name()) {
				paths = append(paths, filepath.Join(directory, entry.Name()))
			}
		}
		return paths
	}
	info, err := os.Stat(path)
	var paths []string
	switch {
	case err != nil:
		paths, _ = filepath.Glob(path)
	case info.IsDir():
		paths = inDirectory(path, isLifecycleFile)
		if paths == nil {
			paths = inDirectory(path, isResultFile)
		}
	case filepath.Base(path) == summaryFile:
		paths = append(inDirectory(filepath.Dir(path), stageFile.MatchString), path)
	}
	if paths == nil {
		return []string{path}
	}
	return paths
}

// LoadClient reads a load generator's results under our keys. path is a file, a directory or a pattern.
func LoadClient(path string) (*Client, error) {
	paths, client := clientPaths(path), &Client{}
	if len(paths) > MaxStages+1 {
		return nil, fmt.Errorf("%s stands for %d files, and the limit is %d stages; narrow it with a pattern", path, len(paths), MaxStages)
	}
	for _, one := range paths {
		results, err := readResults(one)
		if err != nil {
			return nil, fmt.Errorf("%w; %s", err, clientRemedy)
		}
		for i, file := range results {
			name := filepath.Base(one)
			stage := clientStage{name: text.Clean(strings.TrimSuffix(name, ".json"))}
			if len(results) > 1 {
				name, stage.name = fmt.Sprintf("result %d of %s", i+1, name), fmt.Sprintf("%s-%d", stage.name, i+1)
			}
			switch {
			case file.number("completed").OK && file.number("duration").OK:
				stage.values, stage.order = file.benchServe(), fmt.Sprint(file.flat["date"])
			case file.Successes.Count != nil && file.Successes.Latency != nil:
				stage.values = file.inferencePerf()
			default:
				return nil, fmt.Errorf("%s has no successes with a count and latencies; %s", one, clientRemedy)
			}
			client.files = append(client.files, file.facts(text.Clean(name), stage.values))
			if number := stageFile.FindStringSubmatch(name); number != nil {
				stage.name, stage.order, stage.numbered = "stage_"+number[1], fmt.Sprintf("%9s", number[1]), true
			}
			if !stage.numbered && len(results) == 1 && (len(paths) == 1 || name == summaryFile) {
				client.Summary = stage.values
			} else {
				client.stages = append(client.stages, stage)
			}
		}
		if len(client.stages) > MaxStages {
			return nil, fmt.Errorf("%s has more results than the limit of %d stages; split it", path, MaxStages)
		}
	}
	slices.SortStableFunc(client.stages, func(a, b clientStage) int { return cmp.Compare(a.order, b.order) })
	return client, nil
}

// pythonNumber matches a text, or a number that Python writes and JSON does not have.
var pythonNumber = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|-?Infinity|NaN`)

// readResults returns the results in a file, of which --append-result writes one after another.
func readResults(path string) (results []clientFile, err error) {
	data, err := readText(path)
	if err != nil {
		return nil, err
	}
	if bytes.Contains(data, []byte("Infinity")) || bytes.Contains(data, []byte("NaN")) {
		data = pythonNumber.ReplaceAllFunc(data, func(match []byte) []byte {
			if match[0] == '"' {
				return match
			}
			return []byte("null")
		})
	}
	for decoder := json.NewDecoder(bytes.NewReader(data)); len(results) <= MaxStages; {
		var result clientFile
		err = decoder.Decode(&result)
		if errors.Is(err, io.EOF) && len(results) > 0 {
			break
		}
		if err != nil {
			return nil, fmt.Errorf("%s is not whole JSON (%w)", path, err)
		}
		results = append(results, result)
	}
	return results, nil
}

// isOf reports whether the file is named after a stage.
func (c *clientStage) isOf(stage string) bool {
	return c.name == stage || (!c.numbered && (strings.HasSuffix(c.name, "-"+stage) || strings.HasSuffix(c.name, "_"+stage)))
}

// AddClient puts a load generator's results beside the run and its stages. They are paired by name, or
// in order if no name fits and there are as many of them. One that has no partner becomes a stage of its own.
func (r *Report) AddClient(client *Client) {
	r.Client = client.Summary
	own, partners := len(r.Stages), make([]int, len(client.stages))
	for i, stage := range client.stages {
		partners[i] = slices.IndexFunc(r.Stages, func(p Period) bool { return stage.isOf(p.Name) })
	}
	byOrder := own > 0 && own == len(client.stages) && slices.Max(partners) < 0
	if byOrder && !client.stages[0].numbered {
		r.Notes = append(r.Notes, Note{Kind: NoteStage, Text: "No file of the client is named after a stage, " +
			"so they are paired with the stages in the order of their dates."})
	}
	r.Notes = append(r.Notes, r.clientNotes(client.files)...)
	for i, stage := range client.stages {
		if byOrder {
			partners[i] = i
		}
		if at := partners[i]; at >= 0 && r.Stages[at].ClientSummary == nil {
			r.Stages[at].ClientSummary = stage.values
		} else {
			r.Stages = append(r.Stages, Period{Name: unusedName(r.stageNames(), stage.name), ClientSummary: stage.values})
		}
	}
	if alone := len(r.Stages) - own; alone > 0 && own > 0 {
		r.Notes = append(r.Notes, Note{Kind: NoteStage, Text: fmt.Sprintf(
			"Of the client's %d results, %d fit no stage of the run and stand alone. Name each file after its stage.",
			len(client.stages), alone)})
	}
	r.compareWithClient()
	r.addSweep()
}

// FromClient returns a report of the client's values alone.
func FromClient(client *Client, path string) *Report {
	r := &Report{Format: format, Version: version, Source: "the client-side summary " + text.Clean(path)}
	for _, key := range SummaryKeys {
		v := timerange.Measure{Float: client.Summary.Get(key), Coverage: timerange.Whole}
		r.put(&r.Summary, key, v, "the client does not report it")
	}
	for _, key := range CostKeys {
		r.put(&r.Cost, key, timerange.Measure{}, "a client knows nothing of the GPUs")
	}
	r.AddClient(&Client{stages: client.stages, files: client.files})
	return r
}
