// tileflow's stand-in for the Poplar SDK header of this name. `assemble` sets the stack size.
#pragma once

#define FUNCTION_IS_WORKER "ax"

.macro DEF_STACK_USAGE ignored:vararg
.endm

.macro DEF_STACK_SIZE_OWN ignored:vararg
.endm
