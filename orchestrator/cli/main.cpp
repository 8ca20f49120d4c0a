// baton: reads an experiment and drives its agents.
#include "baton/orchestrator/cli/command_line.h"

int main(int argc, char** argv) { return baton_command_line(argc, argv); }
