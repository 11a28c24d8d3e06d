// Code generated from golib/api by `make generate`. DO NOT EDIT.

package protocol

import (
	"deltabox/golib/api"
)

const Run Method[RunArguments, api.Result] = "Run"

type RunArguments struct {
	Command string
	Options api.RunOptions
}

const Shell Method[ShellArguments, api.Result] = "Shell"

type ShellArguments struct {
	Command string
	Options api.RunOptions
}

const RunCode Method[RunCodeArguments, api.Result] = "RunCode"

type RunCodeArguments struct {
	Source  []byte
	Options api.RunOptions
}

const RestartInterpreter Method[RestartInterpreterArguments, api.Nothing] = "RestartInterpreter"

type RestartInterpreterArguments struct {
}

const SetVariable Method[SetVariableArguments, api.Result] = "SetVariable"

type SetVariableArguments struct {
	Name    string
	Value   []byte
	Options api.RunOptions
}

const GetVariable Method[GetVariableArguments, api.Result] = "GetVariable"

type GetVariableArguments struct {
	Name    string
	Options api.RunOptions
}

const Processes Method[ProcessesArguments, api.Processes] = "Processes"

type ProcessesArguments struct {
}

const ReadFile Method[ReadFileArguments, api.Data] = "ReadFile"

type ReadFileArguments struct {
	Path string
}

const WriteFile Method[WriteFileArguments, api.Nothing] = "WriteFile"

type WriteFileArguments struct {
	Path string
	Data []byte
}

const WriteFileAs Method[WriteFileAsArguments, api.Nothing] = "WriteFileAs"

type WriteFileAsArguments struct {
	Path string
	Data []byte
	User string
}

const ListFiles Method[ListFilesArguments, api.Names] = "ListFiles"

type ListFilesArguments struct {
	Path string
}

const FileExists Method[FileExistsArguments, api.Exists] = "FileExists"

type FileExistsArguments struct {
	Path string
}

const StatFile Method[StatFileArguments, api.Status] = "StatFile"

type StatFileArguments struct {
	Path   string
	Follow bool
}

const MakeDirectory Method[MakeDirectoryArguments, api.Nothing] = "MakeDirectory"

type MakeDirectoryArguments struct {
	Path  string
	Mode  uint32
	Flags api.MkdirFlags
	User  string
}

const RenameFile Method[RenameFileArguments, api.Nothing] = "RenameFile"

type RenameFileArguments struct {
	OldPath string
	NewPath string
}

const RemoveFile Method[RemoveFileArguments, api.Nothing] = "RemoveFile"

type RemoveFileArguments struct {
	Path string
}

const AddInterpreter Method[AddInterpreterArguments, api.Interpreter] = "AddInterpreter"

type AddInterpreterArguments struct {
	Wanted api.Interpreter
}

const ListInterpreters Method[ListInterpretersArguments, []api.Interpreter] = "ListInterpreters"

type ListInterpretersArguments struct {
}

const EndInterpreter Method[EndInterpreterArguments, api.Nothing] = "EndInterpreter"

type EndInterpreterArguments struct {
	Name   string
	Remove bool
}

const SetInterpreterEnv Method[SetInterpreterEnvArguments, api.Nothing] = "SetInterpreterEnv"

type SetInterpreterEnvArguments struct {
	Env []string
}

const Home Method[HomeArguments, api.Name] = "Home"

type HomeArguments struct {
	User string
}

const DescribeFiles Method[DescribeFilesArguments, []api.FileEntry] = "DescribeFiles"

type DescribeFilesArguments struct {
	Path  string
	Scope api.FileScope
}

const ReadRange Method[ReadRangeArguments, api.Data] = "ReadRange"

type ReadRangeArguments struct {
	Path   string
	Offset int64
	Size   int
}

const StageRange Method[StageRangeArguments, api.Nothing] = "StageRange"

type StageRangeArguments struct {
	Path   string
	Offset int64
	Data   []byte
}

const PutFile Method[PutFileArguments, api.Nothing] = "PutFile"

type PutFileArguments struct {
	Path     string
	Contents api.FileContents
}
