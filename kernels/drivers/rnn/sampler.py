"""Random rnn problems."""

from ...harness.sampling import MINIBATCH, choice

MENU = [
    choice("--prop={}", "FWD_I FWD_I FWD_D BWD_DW"),
    [
        *choice("--alg={}", "VANILLA_LSTM VANILLA_LSTM VANILLA_GRU LBR_GRU"),
        *choice("--alg=VANILLA_RNN --activation={}", "TANH RELU"),
        *choice("--alg=VANILLA_LSTM --with-{}=true", "peephole projection"),
    ],
    choice("--cfg={}", "f32 f32 f32 bf16 u8u8u8u8"),
    choice("--direction={}", "left2right left2right right2left concat sum"),
    choice("--tag={}", "any any any ntc:any:ntc tnc:ldigo:tnc"),
    MINIBATCH,
]
