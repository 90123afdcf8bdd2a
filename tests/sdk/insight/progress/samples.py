"""Lines in the shapes that widely used trainers print, with made-up numbers.

Each sample has its lines, the position that they end at, and the last value of some metrics. A
position is `step/total`, after `epoch/epochs:` if the log has epochs.
"""


def bar(step, total, title="", rest="1.50it/s"):
    return f"{title}{100 * step // total:3}%|██▍  | {step}/{total} [00:30<1:02:03, {rest}]"


def yolo(*cells):
    return "".join(f"{cell:>11}" for cell in cells)


SAMPLES = {
    "a hand-written epoch loop": (
        ["Epoch 20/20 | Train Loss: 0.15 | Train Acc: 90.1% | Val Loss: 1.15 | Val Acc: 80.2%"],
        "20/20:",
        {"Train Loss": 0.15, "Val Loss": 1.15, "Train Acc": 90.1, "Val Acc": 80.2},
    ),
    "a line for each split": (
        ["Epoch 3/24", "-" * 10, "train Loss: 0.5 Acc: 0.75", "val Loss: 0.7 Acc: 0.6"],
        "3/24:",
        {"train Loss": 0.5, "val Loss": 0.7, "Acc": 0.75, "val Acc": 0.6},
    ),
    "both splits on a line": (
        ["epoch 4 [train] loss=0.5, acc=0.8 [valid] loss=0.9, acc=0.7, lr=0.01"],
        "4:",
        {"loss": 0.5, "valid loss": 0.9, "acc": 0.8, "valid acc": 0.7, "lr": 0.01},
    ),
    "Trainer": (
        [
            bar(900, 900, "Map: ", "5000.1 examples/s"),
            bar(10, 375),
            "{'loss': '3.5', 'grad_norm': '1.2', 'learning_rate': '5e-05', 'epoch': '0.08'}",
            *(bar(1, 25), bar(25, 25), "{'eval_loss': '3.9', 'epoch': '0.08'}", bar(11, 375)),
            bar(3, 25),
        ],
        "0.08:11/375",
        {"loss": 3.5, "eval_loss": 3.9},
    ),
    "LLaMA-Factory": (
        [bar(2000, 2000, "Converting format of dataset (num_proc=16): "), bar(20, 375)],
        "20/375",
        {},
    ),
    "Lightning with tqdm": (
        [
            "Sanity Checking: |          | 0/? [00:00<?, ?it/s]",
            bar(2, 2, "Sanity Checking DataLoader 0: "),
            bar(45, 100, "Epoch 3: ", "9it/s, v_num=0, train_loss=0.12, val_loss=0.4"),
            bar(5, 400, "Validation DataLoader 0: "),
        ],
        "3:45/100",
        {"train_loss": 0.12, "val_loss": 0.4},
    ),
    "Lightning with rich": (
        ["Epoch 1/4  ━━━━━━ 8/8 0:00:01 • 0:00:00 7.9it/s v_num: 0.000 loss: 0.3"],
        "1/4:8/8",
        {"loss": 0.3},
    ),
    "Keras 2": (
        [
            "Epoch 2/20",
            "800/800 [====] - 6s 7ms/step - loss: 0.5 - accuracy: 0.8 - val_loss: 0.6",
            "313/313 [====] - 1s 2ms/step - loss: 0.9 - accuracy: 0.7",
        ],
        "2/20:800/800",
        {"loss": 0.5, "val_loss": 0.6, "eval loss": 0.9},
    ),
    "Keras 3": (
        [
            "Epoch 1/5",
            " 40/800 ━━━━━━━━━━━━━━━━━━━━ 5s 7ms/step - accuracy: 0.3 - loss: 2.0",
            "1/1 ━━━━━━━━━━━━━━━━━━━━ 0s 50ms/step",
        ],
        "1/5:40/800",
        {"loss": 2, "accuracy": 0.3},
    ),
    "Keras with a line an epoch": (
        ["Epoch 7/9", "800/800 - 6s - 7ms/step - loss: 0.5 - val_loss: 0.6"],
        "7/9:800/800",
        {"loss": 0.5, "val_loss": 0.6},
    ),
    "nanoGPT": (
        [
            "step 0: train loss 4.2, val loss 4.3",
            "iter 0: loss 4.25, time 2000.00ms, mfu -100.00%",
            "iter 490: loss 1.25, time 120.50ms, mfu 30.25%",
            "step 500: train loss 1.2, val loss 3.5",
            "iter 500: loss 1.5, time 900.50ms, mfu 30.50%",
        ],
        "500",
        {"loss": 1.5, "val loss": 3.5, "train loss": 1.2, "mfu": 30.5},
    ),
    "modded-nanogpt": (
        ["step:125/5100 val_loss:4.75 train_time:900ms", "step:126/5100 train_time:950ms"],
        "126/5100",
        {"val_loss": 4.75},
    ),
    "llm.c": (
        [
            *(f"step {n:4}/74 | loss 4.{n} (+nanz)| norm 1.5 (+nanz)| lr 3.00e-04" for n in (1, 2)),
            "val loss 4.5",
        ],
        "2/74",
        {"loss": 4.2, "val loss": 4.5, "norm": 1.5, "lr": 3e-4},
    ),
    "Megatron-LM": (
        [
            *(
                f" [2030-01-02 10:00:00] iteration {n:8}/   50000 | consumed samples: {n * 8:12} |"
                " elapsed time per iteration (ms): 950.5 | learning rate: 3.000000E-05 |"
                " lm loss: 5.500000E+00 | loss scale: 1.0 | grad norm: 0.800 |"
                " number of nan iterations:   0 |"
                for n in (100, 200)
            ),
            "Evaluating iter 2/2",
            " validation loss at iteration 200 | lm loss value: 5.9E+00 | lm loss PPL: 3.6E+02 | ",
        ],
        "200/50000",
        {
            "lm loss": 5.5,
            "validation lm loss value": 5.9,
            "learning rate": 3e-5,
            "loss scale": 1,
            "grad norm": 0.8,
            "consumed samples": 1600,
            "elapsed time per iteration (ms)": 950.5,
            "number of nan iterations": 0,
        },
    ),
    "DeepSpeed": (
        [
            "step 40 loss 2.5",
            "[2030-01-02 10:00:00,123] [INFO] [logging.py:96:log_dist] [Rank 0] step=10, skipped=0,"
            " lr=[0.001, 0.002], mom=[(0.9, 0.999)]",
        ],
        "40",
        {"loss": 2.5, "lr": 0.001},
    ),
    "torchtitan": (
        [
            f"[rank0]:[titan] 2030-01-02 10:00:00,123 - root - INFO - step: {n:2}  loss:  8.25"
            "  grad_norm:  1.50  memory: 40.10GiB(50.70%)  tps: 5,432  mfu: 31.50%"
            for n in (1, 10)
        ],
        "10",
        {"loss": 8.25, "grad_norm": 1.5, "tps": 5432, "mfu": 31.5},
    ),
    "torchtune": (
        [bar(800, 800, "Packing dataset: "), bar(0, 100), bar(25, 100, "1|25|Loss: 1.75: ")],
        "1:25/100",
        {"Loss": 1.75},
    ),
    "LitGPT": (
        ["Epoch 1 | iter 40 step 10 | loss train: 1.25, val: n/a | iter time: 90.10 ms (step)"],
        "1:10",
        {"loss train": 1.25},
    ),
    "MaxText": (
        [
            f"I0102 10:00:00.123456 1403 metric_logger.py:95] completed step: {n}, seconds: 1.5,"
            " TFLOP/s/device: 120.5, total_weights: 8192, loss: 9.25"
            for n in (4, 5)
        ],
        "5",
        {"loss": 9.25, "TFLOP/s/device": 120.5},
    ),
    "OLMo": (
        ["[step=30/700,epoch=0]", "    train/CrossEntropyLoss=7.5", "    train/Perplexity=1,808"],
        "0:30/700",
        {"train/CrossEntropyLoss": 7.5, "train/Perplexity": 1808},
    ),
    "Composer": (
        [
            *("[epoch=2][batch=50/400]:", "\t Train time/batch: 449", "\t Train loss/total: 2.5"),
            "[Eval batch=3/8] Eval on eval data",
            "\t Eval metrics/eval/MulticlassAccuracy: 0.5",
        ],
        "2:50/400",
        {"Train loss/total": 2.5, "Eval metrics/eval/MulticlassAccuracy": 0.5},
    ),
    "fairseq": (
        [
            "2030-01-02 10:00:00 | INFO | train_inner | epoch 002:    100 / 1100 loss=7.5,"
            " nll_loss=6.5, ppl=90.5, wps=21000, num_updates=1200, lr=0.0001, gnorm=1.1",
            "2030-01-02 10:01:00 | INFO | valid | epoch 002 | valid on 'valid' subset | loss 7.9 |"
            " ppl 120.5 | num_updates 1200 | best_loss 7.9",
        ],
        "2:100/1100",
        {"loss": 7.5, "valid loss": 7.9, "ppl": 90.5, "valid ppl": 120.5},
    ),
    "verl": (
        [f"(Runner pid=71) step:{n} - actor/pg_loss:0.25 - critic/score/mean:0.5" for n in (2, 3)],
        "3",
        {"actor/pg_loss": 0.25, "critic/score/mean": 0.5},
    ),
    "MMEngine by epoch": (
        [
            "01/02 10:00:00 - mmengine - INFO - Epoch(train)  [3][ 100/2000]  lr: 1.0e-03"
            "  eta: 1 day, 2:03:04  time: 0.25  loss: 2.25",
            "01/02 10:01:00 - mmengine - INFO - Epoch(val) [3][50/50]    accuracy/top1: 70.5",
        ],
        "3:100/2000",
        {"loss": 2.25, "val accuracy/top1": 70.5},
    ),
    "MMEngine by iteration": (
        [
            "01/02 10:00:00 - mmengine - INFO - Iter(train) [  500/80000]  loss: 1.5",
            "01/02 10:00:09 - mmengine - INFO - Iter(val) [100/500]    eta: 0:00:20  time: 0.05",
        ],
        "500/80000",
        {"loss": 1.5},
    ),
    "Detectron2": (
        [
            "[01/02 10:00:00 d2.utils.events]:  eta: 1:02:03  iter: 219  total_loss: 1.5"
            "  loss_cls: 0.5  loss_box_reg: 0.7  time: 0.45  lr: 0.00025  max_mem: 2700M"
        ],
        "219",
        {"total_loss": 1.5, "loss_cls": 0.5},
    ),
    "timm": (
        [
            "Train: 4 [ 150/1251 ( 12%)]  Loss: 5.25 (5.50)  Time: 0.4s, 2500.10/s  LR: 1.000e-03",
            "Test: [   0/48]  Time: 1.1 (1.1)  Loss:   3.000 ( 3.000)  Acc@1:  40.0 ( 40.0)",
            "Test: [  48/48]  Time: 0.1 (0.2)  Loss:   2.000 ( 3.500)  Acc@1:  60.0 ( 31.5)",
        ],
        "4:150/1251",
        {"Loss": 5.25, "Test Loss": 3.5, "Test Acc@1": 31.5},
    ),
    "torchvision": (
        [
            "Epoch: [2]  [ 10/5005]  eta: 0:30:00  lr: 0.1  img/s: 800.5  loss: 6.5 (6.75)"
            "  acc1: 3.1 (2.5)  time: 0.3  data: 0.0001  max mem: 5000",
            "Test:  Acc@1 12.5 Acc@5 30.5",
        ],
        "2:10/5005",
        {"loss": 6.5, "Test Acc@1": 12.5, "acc1": 3.1},
    ),
    "PyTorch's ImageNet example": (
        ["Epoch: [0][  11/5005]\tTime  0.300 ( 0.900)\tLoss 6.9e+00 (7.0e+00)\tAcc@1  0.39"],
        "0:11/5005",
        {"Loss": 6.9, "Acc@1": 0.39},
    ),
    "PyTorch's MNIST example": (
        [
            "Train Epoch: 1 [640/60000 (1%)]\tLoss: 1.25",
            "Test set: Average loss: 0.05, Accuracy: 9800/10000 (98%)",
        ],
        "1:640/60000",
        {"Loss": 1.25, "Test Average loss": 0.05, "Test Accuracy": 98},
    ),
    "OpenCLIP": (
        [
            "2030-01-02,10:00:00 | INFO | Train Epoch: 0 [  25600/1000000 (3%)] Data (t): 0.01"
            " Batch (t): 0.5, 512.0/s, 64.0/s/gpu LR: 0.000010 Loss: 5.25 (5.5)"
        ],
        "0:25600/1000000",
        {"Loss": 5.25, "LR": 1e-5},
    ),
    "Diffusers": (
        [
            bar(7, 7, "Loading pipeline components...: "),
            bar(30, 500, "Steps: ", "1.1it/s, lr=0.0001, step_loss=0.125"),
            bar(25, 50),
        ],
        "30/500",
        {"step_loss": 0.125},
    ),
    "Ultralytics": (
        [
            yolo("Epoch", "GPU_mem", "box_loss", "cls_loss", "Instances", "Size"),
            bar(10, 20, yolo("3/100", "2.5G", 1.25, 1.5, 45, 640) + ": "),
            bar(4, 4, yolo("Class", "Images", "Box(P", "R", "mAP50", "mAP50-95)") + ": "),
            yolo("all", 128, 0.6, 0.5, 0.625, 0.4),
        ],
        "3/100:10/20",
        {"box_loss": 1.25, "cls_loss": 1.5, "mAP50": 0.625},
    ),
    "Stable-Baselines3": (
        [
            *("-" * 30, "| rollout/           |      |", "|    ep_rew_mean     | 21.5 |"),
            *("| time/              |      |", "|    total_timesteps | 4096 |"),
            *("| train/             |      |", "|    loss            | 7.25 |", "-" * 30),
        ],
        "4096",
        {"train/loss": 7.25, "rollout/ep_rew_mean": 21.5},
    ),
    "a table with a row an epoch": (
        ["epoch     train_loss  valid_loss  accuracy  time", "4         0.25  0.5  0.875  00:12"],
        "4:",
        {"train_loss": 0.25, "valid_loss": 0.5, "accuracy": 0.875},
    ),
    "a round in brackets": (
        ["[41]\ttrain-rmse:0.25\teval-rmse:0.5"],
        "41",
        {"train-rmse": 0.25, "eval-rmse": 0.5},
    ),
    "two counts in brackets": (["[2,  4000] loss: 1.375"], "2:4000", {"loss": 1.375}),
    "two fractions in brackets": (
        ["[1/5][50/1583]\tLoss_D: 0.5\tLoss_G: 4.5\tD(x): 0.8"],
        "1/5:50/1583",
        {"Loss_D": 0.5, "Loss_G": 4.5},
    ),
    "JSON with a split": (
        [f'{{"mode": "{m}", "epoch": 1, "iter": 50, "loss": {len(m)}}}' for m in ("train", "val")],
        "1:50",
        {"loss": 5, "val loss": 3},
    ),
    "a bar of epochs around one of batches": (
        [bar(2, 10, "Epoch: "), bar(30, 50, rest="5it/s, loss=0.5")],
        "2/10:30/50",
        {"loss": 0.5},
    ),
    "an untitled bar for the validation": (
        [bar(500, 500, rest="5it/s, loss=0.5"), bar(20, 50, rest="9it/s, loss=0.75")],
        "500/500",
        {"loss": 0.5, "eval loss": 0.75},
    ),
    "an untitled tokenizer before the training": ([bar(2000, 2000), bar(20, 375)], "20/375", {}),
    "an untitled tokenizer before lines with no step": (
        [bar(2000, 2000), "loss 3", "loss 2"],
        "",
        {"loss": 2},
    ),
    "settings with counts among them": (
        [
            "Namespace(lr=0.1, epoch=200, step=50, aux_loss=0.4)",
            *["{'lr': 0.1, 'steps': 1000}"] * 2,
            "lr decay step: 300, gamma: 0.1",
            "epoch 1 loss 0.5",
        ],
        "1:",
        {"loss": 0.5},
    ),
    "steps with only a learning rate": (["step=10, lr=0.1", "step=20, lr=0.2"], "20", {"lr": 0.2}),
    "an epoch's heading behind a timestamp": (
        ["2030-01-02 10:11:12: Epoch 3", "2030-01-02 10:12:12: train_loss -0.5"],
        "3:",
        {"train_loss": -0.5},
    ),
    "results on the line after their heading": (
        ["Epoch 2", "loss: 0.5", "Test Error: ", " Accuracy: 41.5%, loss: 0.75", "loss: 0.25"],
        "2:",
        {"loss": 0.25, "Test loss": 0.75, "Test Accuracy": 41.5},
    ),
    "a summary after an evaluation's last line": (
        ["Epoch: [3] [20/90] loss: 1.5", "Test: Total time: 0:00:10", "* Acc@1 71.5 loss 3.25"],
        "3:20/90",
        {"loss": 1.5, "Test loss": 3.25},
    ),
    "a reminder of the best result": (
        ["Epoch 3/10 loss=0.5 best_acc=0.75", "Best model so far: epoch 1 with loss 1.25"],
        "3/10:",
        {"loss": 0.5},
    ),
    "a percentage after the step": (["300 3% (0m 5s) loss=0.5"], "300", {"loss": 0.5}),
    "splits that run into their names": (
        ["step 40 valLoss=4 vloss=5", "step 50 valLoss=2 vloss=3 loss=0.5"],
        "50",
        {"loss": 0.5, "valLoss": 2, "vloss": 3},
    ),
    "a second and shorter training": (
        [*(bar(90, 100), "{'loss': 3}", bar(100, 100)), *(bar(5, 20), "{'loss': 2}")],
        "5/20",
        {"loss": 2},
    ),
}
