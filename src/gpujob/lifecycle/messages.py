def cause_in(message: str) -> str:
    return message.partition("; waiting ")[0]
