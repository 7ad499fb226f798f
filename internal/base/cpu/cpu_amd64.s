#include "textflag.h"

TEXT ·Pause(SB), NOSPLIT, $0
	PAUSE
	RET

TEXT ·Release32(SB), NOSPLIT, $0-12
	MOVQ word+0(FP), AX
	MOVL value+8(FP), BX
	MOVL BX, (AX)
	RET

TEXT ·Release64(SB), NOSPLIT, $0-16
	MOVQ word+0(FP), AX
	MOVQ value+8(FP), BX
	MOVQ BX, (AX)
	RET
