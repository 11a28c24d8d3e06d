// Code generated from golib/api by `make generate`. DO NOT EDIT.

package agent

import (
	"deltabox/golib/api"
	"deltabox/golib/api/call"
	"deltabox/golib/engine/backend"
	"deltabox/golib/microvm/protocol"
)

func init() {
	onSandbox(protocol.Run, func(_ *exchange, box backend.Sandbox, a protocol.RunArguments) *call.Call[api.Result] {
		return box.Run(a.Command, a.Options)
	})
	onSandbox(protocol.Shell, func(_ *exchange, box backend.Sandbox, a protocol.ShellArguments) *call.Call[api.Result] {
		return box.Shell(a.Command, a.Options)
	})
	onSandbox(protocol.RunCode, func(_ *exchange, box backend.Sandbox, a protocol.RunCodeArguments) *call.Call[api.Result] {
		return box.RunCode(a.Source, a.Options)
	})
	onSandbox(protocol.RestartInterpreter, func(_ *exchange, box backend.Sandbox, a protocol.RestartInterpreterArguments) *call.Call[api.Nothing] {
		return box.RestartInterpreter()
	})
	onSandbox(protocol.SetVariable, func(_ *exchange, box backend.Sandbox, a protocol.SetVariableArguments) *call.Call[api.Result] {
		return box.SetVariable(a.Name, a.Value, a.Options)
	})
	onSandbox(protocol.GetVariable, func(_ *exchange, box backend.Sandbox, a protocol.GetVariableArguments) *call.Call[api.Result] {
		return box.GetVariable(a.Name, a.Options)
	})
	onSandbox(protocol.Processes, func(_ *exchange, box backend.Sandbox, a protocol.ProcessesArguments) *call.Call[api.Processes] {
		return box.Processes()
	})
	onSandbox(protocol.ReadFile, func(_ *exchange, box backend.Sandbox, a protocol.ReadFileArguments) *call.Call[api.Data] {
		return box.ReadFile(a.Path)
	})
	onSandbox(protocol.WriteFile, func(_ *exchange, box backend.Sandbox, a protocol.WriteFileArguments) *call.Call[api.Nothing] {
		return box.WriteFile(a.Path, a.Data)
	})
	onSandbox(protocol.WriteFileAs, func(_ *exchange, box backend.Sandbox, a protocol.WriteFileAsArguments) *call.Call[api.Nothing] {
		return box.WriteFileAs(a.Path, a.Data, a.User)
	})
	onSandbox(protocol.ListFiles, func(_ *exchange, box backend.Sandbox, a protocol.ListFilesArguments) *call.Call[api.Names] {
		return box.ListFiles(a.Path)
	})
	onSandbox(protocol.FileExists, func(_ *exchange, box backend.Sandbox, a protocol.FileExistsArguments) *call.Call[api.Exists] {
		return box.FileExists(a.Path)
	})
	onSandbox(protocol.StatFile, func(_ *exchange, box backend.Sandbox, a protocol.StatFileArguments) *call.Call[api.Status] {
		return box.StatFile(a.Path, a.Follow)
	})
	onSandbox(protocol.MakeDirectory, func(_ *exchange, box backend.Sandbox, a protocol.MakeDirectoryArguments) *call.Call[api.Nothing] {
		return box.MakeDirectory(a.Path, a.Mode, a.Flags, a.User)
	})
	onSandbox(protocol.RenameFile, func(_ *exchange, box backend.Sandbox, a protocol.RenameFileArguments) *call.Call[api.Nothing] {
		return box.RenameFile(a.OldPath, a.NewPath)
	})
	onSandbox(protocol.RemoveFile, func(_ *exchange, box backend.Sandbox, a protocol.RemoveFileArguments) *call.Call[api.Nothing] {
		return box.RemoveFile(a.Path)
	})
	onSandbox(protocol.AddInterpreter, func(_ *exchange, box backend.Sandbox, a protocol.AddInterpreterArguments) *call.Call[api.Interpreter] {
		return box.AddInterpreter(a.Wanted)
	})
	onSandbox(protocol.ListInterpreters, func(_ *exchange, box backend.Sandbox, a protocol.ListInterpretersArguments) *call.Call[[]api.Interpreter] {
		return box.ListInterpreters()
	})
	onSandbox(protocol.EndInterpreter, func(_ *exchange, box backend.Sandbox, a protocol.EndInterpreterArguments) *call.Call[api.Nothing] {
		return box.EndInterpreter(a.Name, a.Remove)
	})
	onSandbox(protocol.SetInterpreterEnv, func(_ *exchange, box backend.Sandbox, a protocol.SetInterpreterEnvArguments) *call.Call[api.Nothing] {
		return box.SetInterpreterEnv(a.Env)
	})
	onSandbox(protocol.Home, func(_ *exchange, box backend.Sandbox, a protocol.HomeArguments) *call.Call[api.Name] {
		return box.Home(a.User)
	})
	onSandbox(protocol.DescribeFiles, func(_ *exchange, box backend.Sandbox, a protocol.DescribeFilesArguments) *call.Call[[]api.FileEntry] {
		return box.DescribeFiles(a.Path, a.Scope)
	})
	onSandbox(protocol.ReadRange, func(_ *exchange, box backend.Sandbox, a protocol.ReadRangeArguments) *call.Call[api.Data] {
		return box.ReadRange(a.Path, a.Offset, a.Size)
	})
	onSandbox(protocol.StageRange, func(_ *exchange, box backend.Sandbox, a protocol.StageRangeArguments) *call.Call[api.Nothing] {
		return box.StageRange(a.Path, a.Offset, a.Data)
	})
	onSandbox(protocol.PutFile, func(_ *exchange, box backend.Sandbox, a protocol.PutFileArguments) *call.Call[api.Nothing] {
		return box.PutFile(a.Path, a.Contents)
	})
}
