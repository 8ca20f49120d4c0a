// The whole of the program `baton`: its flags, and the command that they choose.
#pragma once

/// Returns the exit status. It has a C name because the Python package has it in its library, so that the
/// wheel need not carry the orchestrator a second time in the program.
extern "C" int baton_command_line(int argc, char** argv);
