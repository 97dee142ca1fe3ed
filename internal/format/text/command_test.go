package text

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestACommandLineKeepsAllButItsSecrets(t *testing.T) {
	for argv, want := range map[string]string{
		"train.py|--lr|0.1|--max_tokens|5|--tokenizer=a/b":  "train.py --lr 0.1 --max_tokens 5 --tokenizer=a/b",
		"a|--password|two \"words\"|--hf-token=x y|b":       "a --password *** --hf-token=*** b",
		"a|--token|-x9|--use-auth|--lr|1":                   "a --token *** --use-auth --lr 1",
		"vllm|--api-key|one|two|--port|1":                   "vllm --api-key *** *** --port 1",
		"a|+wandb.key=x|HF_TOKEN=x|s3://bob:x@host/m?s=x":   "a +wandb.key=*** HF_TOKEN=*** s3://***@host/m?s=***",
		"sh|-c|run --api-key x\nnext|":                      "sh -c 'run --api-key *** next'",
		"a|-H|Authorization: Bearer x|{\"token\":\"x y\"}":  `a -H 'Authorization: Bearer ***' {"token":"***"}`,
		"a|--opts|wandb.key|x|lr|1|HF_TOKEN|x y|auth|login": "a --opts wandb.key *** lr 1 HF_TOKEN *** auth login",
		"a title wandb.key x lr 1 server.key --port 1":      "a title wandb.key *** lr 1 server.key --port 1",
		"a title --secret x||":                              "a title --secret ***",
		"a|\x1b[2J":                                         "a �[2J",
	} {
		assert.Equal(t, want, strings.Join(MaskCommand(strings.Split(argv, "|")), " "))
	}
	url := "https://bob:" + strings.Repeat("s", 40) + "@host/" + strings.Repeat("y", 99)
	long := MaskCommand([]string{"a", strings.Repeat("x", maxCommand-20) + " " + url, "b"})
	assert.Regexp(t, `^'x+ https://\*\*\*@host.*…$`, long[len(long)-1])
}
