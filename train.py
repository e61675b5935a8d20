from unet.cli.train import train
from unet.process import run_as_program

if __name__ == "__main__":
    run_as_program(train)
