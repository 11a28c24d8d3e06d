package mcp

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"deltabox/golib/api"
	"deltabox/golib/fault"
)

type codeArguments struct {
	Code string `json:"code"`
	timed
	Restart bool `json:"restart,omitempty" jsonschema:"first end the interpreter, and lose its variables: for one that is stuck, or to import modules afresh"`
	target
}

func (s *session) runCode(ctx context.Context, box *sandbox, asked codeArguments) (*reply, error) {
	options, err := asked.options()
	if err == nil && asked.Restart {
		_, err = box.RestartInterpreter().Within(ctx)
	}
	if err != nil {
		return nil, err
	}
	result, err := box.RunCode([]byte(asked.Code), options).Within(ctx)
	if fault.Is(err, fault.InterpreterBusy) { // its own message names a call that is no tool
		return nil, errors.New("this code was not run, since earlier code has not stopped: try again later, `rollback`, " +
			"or set `restart`, which loses the variables")
	} else if err != nil {
		return nil, err
	}
	var pictures reply
	r := s.report(ctx, box, transcript(result, &pictures), result)
	r.Content = append(r.Content, pictures.Content...)
	switch {
	case result.Running:
		r.fail("Timed out after %v, and the code has not stopped. Wait for it, `rollback`, or call run_code with `restart`.", options.Timeout)
	case result.Error != nil && result.Error.Name == "InterpreterDied":
		r.fail("The variables are lost, and the next call gets a new interpreter. A `rollback` brings back those of a checkpoint.")
	case result.TimedOut:
		r.fail("Timed out after %v. The variables are kept. Pass a longer `timeout`.", options.Timeout)
	case result.Error != nil:
		r.IsError = true
	case len(r.Content) == 0:
		r.note("Done, with no output")
	}
	return r, nil
}

// transcript is all the text of a result, with the error last, where cutting spares it. The images go to pictures.
func transcript(result api.Result, pictures *reply) (text []byte) {
	write := func(part []byte) {
		if len(text) > 0 && len(part) > 0 && !bytes.HasSuffix(text, newline) {
			text = append(text, '\n')
		}
		text = append(text, part...)
	}
	write(result.Stdout)
	if len(result.Stderr) > 0 {
		write([]byte("[stderr]"))
		write(result.Stderr)
	}
	value, formats := result.Text, map[string][]byte{}
	for i, display := range result.Displays {
		if formats[display.MIME] = display.Data; i+1 < len(result.Displays) && result.Displays[i+1].Object == display.Object {
			continue
		}
		if display.IsValue {
			formats["text/plain"], value = value, nil
		}
		write(show(formats, pictures))
		clear(formats)
	}
	write(value)
	if failure := result.Error; failure != nil && failure.Traceback != "" {
		write([]byte(failure.Traceback))
	} else if failure != nil {
		write([]byte(failure.Name + ": " + failure.Value))
	}
	return text
}

// show picks the format of a displayed object that tells a model most.
func show(formats map[string][]byte, pictures *reply) []byte {
	for _, mime := range []string{"image/png", "image/jpeg", "image/gif"} {
		if data, has := formats[mime]; has {
			if err := pictures.image(data); err != nil {
				return fmt.Appendf(nil, "[An image is left out, since %v.]", err)
			}
			return fmt.Appendf(nil, "[Image %d]", len(pictures.Content))
		}
	}
	plain := formats["text/plain"]
	if isBare := bytes.HasPrefix(plain, []byte("<")) && bytes.HasSuffix(plain, []byte(">")); len(plain) > 0 && !isBare { // as <HTML object> is
		return plain
	}
	for _, mime := range []string{"text/markdown", "text/latex", "application/json", "text/html", "image/svg+xml"} {
		if data, has := formats[mime]; has {
			return data
		}
	}
	return plain
}
