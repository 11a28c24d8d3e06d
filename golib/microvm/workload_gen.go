// Code generated from golib/api by `make generate`. DO NOT EDIT.

package microvm

import (
	"deltabox/golib/api"
	"deltabox/golib/api/call"
	"deltabox/golib/microvm/protocol"
)

func (b *sandbox) Run(command string, options api.RunOptions) *call.Call[api.Result] {
	return forward(b, protocol.Run, protocol.RunArguments{Command: command, Options: options}, options)
}

func (b *sandbox) Shell(command string, options api.RunOptions) *call.Call[api.Result] {
	return forward(b, protocol.Shell, protocol.ShellArguments{Command: command, Options: options}, options)
}

func (b *sandbox) RunCode(source []byte, options api.RunOptions) *call.Call[api.Result] {
	return forward(b, protocol.RunCode, protocol.RunCodeArguments{Source: source, Options: options}, options)
}

func (b *sandbox) RestartInterpreter() *call.Call[api.Nothing] {
	return forward(b, protocol.RestartInterpreter, protocol.RestartInterpreterArguments{}, api.RunOptions{})
}

func (b *sandbox) SetVariable(name string, value []byte, options api.RunOptions) *call.Call[api.Result] {
	return forward(b, protocol.SetVariable, protocol.SetVariableArguments{Name: name, Value: value, Options: options}, options)
}

func (b *sandbox) GetVariable(name string, options api.RunOptions) *call.Call[api.Result] {
	return forward(b, protocol.GetVariable, protocol.GetVariableArguments{Name: name, Options: options}, options)
}

func (b *sandbox) Processes() *call.Call[api.Processes] {
	return forward(b, protocol.Processes, protocol.ProcessesArguments{}, api.RunOptions{})
}

func (b *sandbox) ReadFile(path string) *call.Call[api.Data] {
	return forward(b, protocol.ReadFile, protocol.ReadFileArguments{Path: path}, api.RunOptions{})
}

func (b *sandbox) WriteFile(path string, data []byte) *call.Call[api.Nothing] {
	return forward(b, protocol.WriteFile, protocol.WriteFileArguments{Path: path, Data: data}, api.RunOptions{})
}

func (b *sandbox) WriteFileAs(path string, data []byte, user string) *call.Call[api.Nothing] {
	return forward(b, protocol.WriteFileAs, protocol.WriteFileAsArguments{Path: path, Data: data, User: user}, api.RunOptions{})
}

func (b *sandbox) ListFiles(path string) *call.Call[api.Names] {
	return forward(b, protocol.ListFiles, protocol.ListFilesArguments{Path: path}, api.RunOptions{})
}

func (b *sandbox) FileExists(path string) *call.Call[api.Exists] {
	return forward(b, protocol.FileExists, protocol.FileExistsArguments{Path: path}, api.RunOptions{})
}

func (b *sandbox) StatFile(path string, follow bool) *call.Call[api.Status] {
	return forward(b, protocol.StatFile, protocol.StatFileArguments{Path: path, Follow: follow}, api.RunOptions{})
}

func (b *sandbox) MakeDirectory(path string, mode uint32, flags api.MkdirFlags, user string) *call.Call[api.Nothing] {
	return forward(b, protocol.MakeDirectory, protocol.MakeDirectoryArguments{Path: path, Mode: mode, Flags: flags, User: user}, api.RunOptions{})
}

func (b *sandbox) RenameFile(oldPath string, newPath string) *call.Call[api.Nothing] {
	return forward(b, protocol.RenameFile, protocol.RenameFileArguments{OldPath: oldPath, NewPath: newPath}, api.RunOptions{})
}

func (b *sandbox) RemoveFile(path string) *call.Call[api.Nothing] {
	return forward(b, protocol.RemoveFile, protocol.RemoveFileArguments{Path: path}, api.RunOptions{})
}

func (b *sandbox) AddInterpreter(wanted api.Interpreter) *call.Call[api.Interpreter] {
	return forward(b, protocol.AddInterpreter, protocol.AddInterpreterArguments{Wanted: wanted}, api.RunOptions{})
}

func (b *sandbox) ListInterpreters() *call.Call[[]api.Interpreter] {
	return forward(b, protocol.ListInterpreters, protocol.ListInterpretersArguments{}, api.RunOptions{})
}

func (b *sandbox) EndInterpreter(name string, remove bool) *call.Call[api.Nothing] {
	return forward(b, protocol.EndInterpreter, protocol.EndInterpreterArguments{Name: name, Remove: remove}, api.RunOptions{})
}

func (b *sandbox) SetInterpreterEnv(env []string) *call.Call[api.Nothing] {
	return forward(b, protocol.SetInterpreterEnv, protocol.SetInterpreterEnvArguments{Env: env}, api.RunOptions{})
}

func (b *sandbox) Home(user string) *call.Call[api.Name] {
	return forward(b, protocol.Home, protocol.HomeArguments{User: user}, api.RunOptions{})
}

func (b *sandbox) DescribeFiles(path string, scope api.FileScope) *call.Call[[]api.FileEntry] {
	return forward(b, protocol.DescribeFiles, protocol.DescribeFilesArguments{Path: path, Scope: scope}, api.RunOptions{})
}

func (b *sandbox) ReadRange(path string, offset int64, size int) *call.Call[api.Data] {
	return forward(b, protocol.ReadRange, protocol.ReadRangeArguments{Path: path, Offset: offset, Size: size}, api.RunOptions{})
}

func (b *sandbox) StageRange(path string, offset int64, data []byte) *call.Call[api.Nothing] {
	return forward(b, protocol.StageRange, protocol.StageRangeArguments{Path: path, Offset: offset, Data: data}, api.RunOptions{})
}

func (b *sandbox) PutFile(path string, contents api.FileContents) *call.Call[api.Nothing] {
	return forward(b, protocol.PutFile, protocol.PutFileArguments{Path: path, Contents: contents}, api.RunOptions{})
}
