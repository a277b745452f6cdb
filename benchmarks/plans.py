"""What a five-minute search for detectors would do on simulated devices.

python benchmarks/plans.py DATA
"""

import sys
from pathlib import Path

from netwright.core.recipe import Recipe
from netwright.data.reading import read_dataset
from netwright.data.statistics import Statistics
from netwright.engine.policy import SearchPolicy, Speed
from netwright.engine.request import RunRequest
from netwright.engine.teacher_choice import choose_teacher

DEVICES = {"two cores": (15, 0), "8 GB, 5 TFLOP/s": (530, 8e9), "80 GB, 75 TFLOP/s": (8000, 80e9)}  # pace and memory

dataset = read_dataset(data := Path(sys.argv[1]))
statistics, request = Statistics.of(dataset.split("train")), RunRequest.of([data], Path("run"), {}, budget=300)
for name, (pace, memory) in DEVICES.items():
    speed = Speed(300, 300 * pace, cpu_pace=60 if memory else pace, gpu_memory=memory)
    recipe = Recipe.for_budget(speed.seconds, speed.steps, pretrained=True, gpu_memory=memory)
    teacher = choose_teacher(request, dataset, statistics, (SearchPolicy.for_budget(speed.search_steps), recipe), speed)
    space = request.request.make_space(dataset, statistics, speed.search_steps, None)
    print(f"{name}: batches of {recipe.batch_size}, crops of up to {recipe.most_crop} pixels")
    print(*(f"  {each.summary}" for each in space.seeds()), sep="\n")
    print(f"  teacher, {'fine-tuned' if recipe.foundation_rate else 'frozen'}: {teacher and teacher.summary}")
