// Code generated from golib/api by `make generate`. DO NOT EDIT.

package native

import (
	"deltabox/golib/api"
	"deltabox/golib/api/call"
)

func (b *sandbox) Run(command string, options api.RunOptions) *call.Call[api.Result] {
	return b.current().Run(command, options)
}

func (b *sandbox) Shell(command string, options api.RunOptions) *call.Call[api.Result] {
	return b.current().Shell(command, options)
}

func (b *sandbox) RunCode(source []byte, options api.RunOptions) *call.Call[api.Result] {
	return b.current().RunCode(source, options)
}

func (b *sandbox) RestartInterpreter() *call.Call[api.Nothing] {
	return b.current().RestartInterpreter()
}

func (b *sandbox) SetVariable(name string, value []byte, options api.RunOptions) *call.Call[api.Result] {
	return b.current().SetVariable(name, value, options)
}

func (b *sandbox) GetVariable(name string, options api.RunOptions) *call.Call[api.Result] {
	return b.current().GetVariable(name, options)
}

func (b *sandbox) Processes() *call.Call[api.Processes] {
	return b.current().Processes()
}

func (b *sandbox) ReadFile(path string) *call.Call[api.Data] {
	return b.current().ReadFile(path)
}

func (b *sandbox) WriteFile(path string, data []byte) *call.Call[api.Nothing] {
	return b.current().WriteFile(path, data)
}

func (b *sandbox) WriteFileAs(path string, data []byte, user string) *call.Call[api.Nothing] {
	return b.current().WriteFileAs(path, data, user)
}

func (b *sandbox) ListFiles(path string) *call.Call[api.Names] {
	return b.current().ListFiles(path)
}

func (b *sandbox) FileExists(path string) *call.Call[api.Exists] {
	return b.current().FileExists(path)
}

func (b *sandbox) StatFile(path string, follow bool) *call.Call[api.Status] {
	return b.current().StatFile(path, follow)
}

func (b *sandbox) MakeDirectory(path string, mode uint32, flags api.MkdirFlags, user string) *call.Call[api.Nothing] {
	return b.current().MakeDirectory(path, mode, flags, user)
}

func (b *sandbox) RenameFile(oldPath string, newPath string) *call.Call[api.Nothing] {
	return b.current().RenameFile(oldPath, newPath)
}

func (b *sandbox) RemoveFile(path string) *call.Call[api.Nothing] {
	return b.current().RemoveFile(path)
}

func (b *sandbox) AddInterpreter(wanted api.Interpreter) *call.Call[api.Interpreter] {
	return b.current().AddInterpreter(wanted)
}

func (b *sandbox) ListInterpreters() *call.Call[[]api.Interpreter] {
	return b.current().ListInterpreters()
}

func (b *sandbox) EndInterpreter(name string, remove bool) *call.Call[api.Nothing] {
	return b.current().EndInterpreter(name, remove)
}

func (b *sandbox) SetInterpreterEnv(env []string) *call.Call[api.Nothing] {
	return b.current().SetInterpreterEnv(env)
}

func (b *sandbox) Home(user string) *call.Call[api.Name] {
	return b.current().Home(user)
}

func (b *sandbox) DescribeFiles(path string, scope api.FileScope) *call.Call[[]api.FileEntry] {
	return b.current().DescribeFiles(path, scope)
}

func (b *sandbox) ReadRange(path string, offset int64, size int) *call.Call[api.Data] {
	return b.current().ReadRange(path, offset, size)
}

func (b *sandbox) StageRange(path string, offset int64, data []byte) *call.Call[api.Nothing] {
	return b.current().StageRange(path, offset, data)
}

func (b *sandbox) PutFile(path string, contents api.FileContents) *call.Call[api.Nothing] {
	return b.current().PutFile(path, contents)
}
