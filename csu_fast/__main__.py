from csu_fast.cli import main

main(prog_name="csu-fast")
