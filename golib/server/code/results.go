package code

import (
	"encoding/json"
	"iter"
	"strconv"
	"strings"
	"unicode/utf8"

	"deltabox/golib/api"
	"deltabox/golib/fault"
)

// fields are the SDKs' names for formats. The others go into `extra`.
var fields = map[string]string{
	"text/plain": "text", "text/html": "html", "text/markdown": "markdown", "text/latex": "latex",
	"image/svg+xml": "svg", "image/png": "png", "image/jpeg": "jpeg", "application/pdf": "pdf",
	"application/json": "json", "application/javascript": "javascript", "e2b/data": "data", "e2b/chart": "chart",
}

var exceeded = map[api.Limit]string{
	api.LimitMemory: "the sandbox ran into its limit on memory",
	api.LimitPIDs:   "the sandbox ran into its limit on processes and threads",
	api.LimitDisk:   "the sandbox ran into its limit on disk space",
}

// resultsOf gives a message for each object that the code has shown.
func resultsOf(result api.Result) iter.Seq[map[string]any] {
	return func(yield func(map[string]any) bool) {
		for rest := result.Displays; len(rest) > 0; {
			first, extra := rest[0], map[string]any{}
			message := map[string]any{"type": "result", "is_main_result": first.IsValue, "extra": extra}
			for ; len(rest) > 0 && rest[0].Object == first.Object; rest = rest[1:] {
				if field, known := fields[rest[0].MIME]; known {
					message[field] = contentOf(rest[0])
				} else {
					extra[rest[0].MIME] = contentOf(rest[0])
				}
			}
			if !yield(message) {
				return
			}
		}
	}
}

// contentOf gives bytes for what the SDKs expect in base64.
func contentOf(shown api.Display) any {
	switch mime := shown.MIME; {
	case mime == "text/plain":
		return unquoted(string(shown.Data))
	case (strings.HasSuffix(mime, "json") || strings.HasPrefix(mime, "e2b/")) && json.Valid(shown.Data):
		return json.RawMessage(shown.Data)
	case strings.HasPrefix(mime, "text/") || strings.HasSuffix(mime, "xml"):
		return string(shown.Data)
	case strings.HasPrefix(mime, "image/") || mime == "application/pdf" || !utf8.Valid(shown.Data):
		return shown.Data
	default:
		return string(shown.Data)
	}
}

// unquoted drops the quotes of a string's repr, as E2B does.
func unquoted(text string) string {
	if last := len(text) - 1; last > 0 && text[0] == text[last] && (text[0] == '\'' || text[0] == '"') {
		return text[1:last]
	}
	return text
}

// failureOf is nil if the code has succeeded.
func failureOf(result api.Result) *api.ExecutionError {
	failure := result.Error
	if failure == nil && result.ExitCode != 0 {
		code := strconv.Itoa(result.ExitCode)
		failure = &api.ExecutionError{Name: "ExitStatus", Value: code, Traceback: "the last command exited with " + code + "\n"}
	}
	if cause := exceeded[result.Exceeded]; failure != nil && cause != "" {
		failure.Value += " (" + cause + ")"
	}
	return failure
}

// errorOf is for a call that fails once its answer has begun.
func errorOf(err error) *api.ExecutionError {
	name := "ExecutionAborted"
	if fault.Is(err, fault.InterpreterBusy) {
		name = "InterpreterBusy"
	}
	return &api.ExecutionError{Name: name, Value: err.Error(), Traceback: name + ": " + err.Error() + "\n"}
}
