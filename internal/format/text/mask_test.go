package text

import (
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var maskedURLs = map[string]string{
	"http://localhost:9400/metrics":             "http://localhost:9400/metrics",
	"http://[::1]:9400/metrics":                 "http://[::1]:9400/metrics",
	"https://bob:SECRET@host:9090/prom":         "https://***@host:9090/prom",
	"https://SECRET@host/prom":                  "https://***@host/prom",
	"redis://:SECRET@db":                        "redis://***@db",
	"bob:SECRET@host/model":                     "***@host/model",
	"SECRET@host:9090":                          "***@host:9090",
	"SECRET@10.0.0.1":                           "***@10.0.0.1",
	"http://bob:SEC@RET@host/":                  "http://***@host/",
	"http://bob:SEC/RET@host/":                  "http://***@host/",
	"http://bob:12/SECRET@host/":                "http://***@host/",
	"http://bob:SEC?R=ET@host/":                 "http://***@host/",
	"http://bob:SEC#RET@host/":                  "http://***@host/",
	"https://SEC/RET@host/":                     "https://***@host/",
	"http://host/m?token=SECRET&x=SECRET":       "http://host/m?token=***&x=***",
	"http://bob:SECRET@host/m?t=SEC@RET":        "http://***@host/m?t=***",
	"http://host/m?SECRET==":                    "http://host/m?***",
	"http://host/m#access=SECRET":               "http://host/m#***",
	"org/model?token=SECRET":                    "org/model?token=***",
	"host?next=http://bob:SECRET@other":         "host?next=***",
	"http://host/hf_" + strings.Repeat("a", 34): "http://host/***",
}

func TestAURLIsMasked(t *testing.T) {
	for given, want := range maskedURLs {
		assert.Equal(t, want, MaskSecrets(given), given)
		assert.Equal(t, want, MaskSecrets(want), "masking twice changes nothing")
		assert.Equal(t, "cannot read ("+want+"): refused", MaskSecrets("cannot read ("+given+"): refused"))
		assert.Equal(t, `Get "`+want+`": EOF`, MaskSecrets(`Get "`+given+`": EOF`))
	}
}

func TestMaskSecrets(t *testing.T) {
	for given, want := range map[string]string{
		"serve --api-key SECRET --port 80":              "serve --api-key *** --port 80",
		"serve --hf_token=SECRET -password 'SEC RET' x": "serve --hf_token=*** -password *** x",
		"HF_TOKEN=SECRET AWS_SECRET_ACCESS_KEY=SECRET":  "HF_TOKEN=*** AWS_SECRET_ACCESS_KEY=***",
		"serve --api-key SECRET SECRET --port 80":       "serve --api-key *** *** --port 80",
		"host=db;Password=SECRET":                       "host=db;Password=***",
		"org/model&token=SECRET":                        "org/model&token=***",
		`{"apiKey": "SECRET", "n": 1}`:                  `{"apiKey": "***", "n": 1}`,
		`{'api_key': 'SEC RET', 'n': 1}`:                `{'api_key': '***', 'n': 1}`,
		`{\"api_key\": \"SECRET\"}`:                     `{\"api_key\": \"***\"}`,
		`{"password": 1234, "n": 1}`:                    `{"password": ***, "n": 1}`,
		`{n: 1, api_key: SECRET}`:                       `{n: 1, api_key: ***}`,
		`{token: SECRET, n: 1, password: SECRET}`:       `{token: ***, n: 1, password: ***}`,
		`os.environ['HF_TOKEN']='SECRET'; f()`:          `os.environ['HF_TOKEN']='***'; f()`,
		`env["HF_TOKEN"] = "SECRET"`:                    `env["HF_TOKEN"] = "***"`,
		`os.putenv('HF_TOKEN', 'SECRET')`:               `os.putenv('HF_TOKEN', '***')`,
		`x; openai.api_key = 'SECRET'`:                  `x; openai.api_key = '***'`,
		"Authorization: Basic SECRET":                   "Authorization: Basic ***",
		"worker-sk-" + strings.Repeat("a1", 12):         "worker-***",
		"eyJhbGciOiJI.eyJzdWIiOiIx.c2ln":                "***",
		"oci://bob:SECRET@host/model@sha256:0a1b":       "oci://***@host/model@sha256:0a1b",
	} {
		assert.Equal(t, want, MaskSecrets(given), given)
	}
}

func TestMaskSecretsKeepsOrdinaryText(t *testing.T) {
	for _, s := range []string{
		"meta-llama/Llama-3.1-8B-Instruct", "org/model@refs/pr/1", "model@v2", "llama3:8b@sha256:0a1b", "/models/a@b/c",
		"hf://org/model@dev", "ray::WorkerDict.generate", "VLLM::Worker_TP0", "--max-tokens 5 --tokenizer x max_tokens=5",
		"--password-file /etc/p", "--api-key --port 80", "Is it running? See #2.", "task-specific-model-of-long-name",
	} {
		assert.Equal(t, s, MaskSecrets(s))
	}
}

func TestMaskSecretsInTheErrorsOfMalformedURLs(t *testing.T) {
	for _, given := range []string{"http://bob:SEC/RET@host", "http://bob:SEC RET@host", `http://bob:SEC"RET@host`, "http://b:%SEC@host"} {
		_, err := url.Parse(given)
		require.Error(t, err)
		assert.NotRegexp(t, "SE|RET", MaskSecrets(err.Error()))
	}
}

func FuzzMask(f *testing.F) {
	for given := range maskedURLs {
		f.Add(given)
	}
	f.Fuzz(func(t *testing.T, s string) {
		MaskSecrets(s)
		u := url.URL{Scheme: "https", User: url.UserPassword(s, s), Host: "host", RawQuery: url.Values{"t": {s + "x"}}.Encode()}
		assert.Equal(t, `"https://***@host?t=***"`, MaskSecrets(`"`+u.String()+`"`))
	})
}

func TestASecretAfterAColon(t *testing.T) {
	for title, want := range map[string]string{
		"api_key:s3cret": "api_key:***", "worker[password:s3cret]": "worker[password:***]",
		"auth::Worker": "auth::Worker", "invalid token: unexpected end": "invalid token: unexpected end",
	} {
		assert.Equal(t, want, MaskSecrets(title))
	}
}
