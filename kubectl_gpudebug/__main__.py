from kubectl_gpudebug.commands.main import main

main()
