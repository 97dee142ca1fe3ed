package e2e

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
)

// gguf writes llama.cpp's model format, version 3.
type gguf struct {
	bytes.Buffer
	entries uint64
}

// GGUF's type numbers.
const ggufUint32, ggufInt32, ggufFloat32, ggufString, ggufArray uint32 = 4, 5, 6, 8, 9

func (g *gguf) put(values ...any) {
	for _, v := range values {
		if text, ok := v.(string); ok {
			g.put(uint64(len(text)), []byte(text))
			continue
		}
		err := binary.Write(g, binary.LittleEndian, v)
		if err != nil {
			panic(err)
		}
	}
}

func (g *gguf) entry(values ...any) {
	g.entries++
	g.put(values...)
}

func (g *gguf) align() { g.Write(make([]byte, -g.Len()&31)) }

// tinyModel returns a Llama of one layer with random weights, whose tokens are bytes.
func tinyModel() []byte {
	const width, vocabulary = 32, 259
	var keys, tensors, data, file gguf
	keys.entry("general.architecture", ggufString, "llama")
	for key, n := range map[string]uint32{
		"context_length": 256, "embedding_length": width, "block_count": 1, "feed_forward_length": width, "attention.head_count": 1,
	} {
		keys.entry("llama."+key, ggufUint32, n)
	}
	keys.entry("llama.attention.layer_norm_rms_epsilon", ggufFloat32, float32(1e-5))
	keys.entry("tokenizer.ggml.model", ggufString, "llama")
	keys.entry("tokenizer.ggml.tokens", ggufArray, ggufString, uint64(vocabulary), "<unk>", "<s>", "</s>")
	for b := range 256 {
		keys.put(fmt.Sprintf("<0x%02X>", b))
	}
	keys.entry("tokenizer.ggml.token_type", ggufArray, ggufInt32, uint64(vocabulary), []int32{2, 3, 3})
	for range 256 {
		keys.put(int32(6))
	}

	random := rand.New(rand.NewPCG(1, 2))
	tensor := func(name string, rows uint64) {
		tensors.entry(name+".weight", uint32(2), uint64(width), rows, uint32(0), uint64(data.Len()))
		for range width * rows {
			data.put(float32(random.NormFloat64() / 10))
		}
	}
	tensor("token_embd", vocabulary)
	for _, name := range []string{"output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"} {
		tensor(name, 1)
	}
	for _, name := range []string{"attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"} {
		tensor("blk.0."+name, width)
	}
	file.put([]byte("GGUF"), uint32(3), tensors.entries, keys.entries, keys.Bytes(), tensors.Bytes())
	file.align()
	return append(file.Bytes(), data.Bytes()...)
}
