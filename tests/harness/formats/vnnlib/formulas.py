"""Random SMT-LIB text, with every construct, and names that shadow one another."""

GRID = [-1.0, 0.0, 0.5, 1.0]


def random_commands(chance, variables):
    names, functions, commands = dict.fromkeys(variables, "Real"), {}, []
    for number in range(chance.randrange(3)):
        sort, name = chance.choice(["Real", "Bool"]), "ab"[number]
        parameters = {p: chance.choice(["Real", "Bool"]) for p in "xa"[: chance.randrange(3)]}
        body = _expression(chance, sort, names | parameters, functions, 2)
        listed = " ".join(f"({p} {kind})" for p, kind in parameters.items())
        name = f"f{name}" if parameters else name
        commands.append(f"(define-fun {name} ({listed}) {sort} {body})")
        if parameters:
            functions[name] = sort, list(parameters.values())
        else:
            names[name] = sort
    body = _expression(chance, "Bool", names, functions, chance.randint(1, 3))
    return "\n".join([*commands, f"(assert {body})"])


def _expression(chance, sort, names, functions, depth):
    def inner(wanted, scope=names):
        return _expression(chance, wanted, scope, functions, depth - chance.choice([1, 1, 2]))

    own = [name for name, kind in names.items() if kind == sort]
    if depth <= 0 and sort == "Real":
        return chance.choice([*own, *own, "0.0", "0.5", "1.0", "(- 1.0)"])
    if depth <= 0:
        if chance.random() < 0.3:
            return chance.choice([*own, *own, "true", "false"])
        return f"({chance.choice(['<=', '<', '>=', '>', '='])} {inner('Real')} {inner('Real')})"
    count = chance.choice([2, 2, 3])
    forms = [("ite", ["Bool", sort, sort]), ("let", [])]
    forms += [(name, taken) for name, (given, taken) in functions.items() if given == sort] * 3
    if sort == "Real":
        forms += [("+", ["Real"] * count), ("-", ["Real"] * (count - 1)), ("*", ["Real"] * 2)]
    else:
        forms += [(word, ["Bool"] * count) for word in ("and", "or", "=>", "xor", "=", "distinct")]
        forms += [(word, ["Real"] * count) for word in ("<=", "<", ">=", ">", "=", "distinct")]
        forms += [("not", ["Bool"])] * 3
    head, operands = chance.choice(forms)
    if head != "let":
        return f"({head} {' '.join(map(inner, operands))})"
    bound = {name: chance.choice(["Real", "Bool"]) for name in chance.sample("abx", 2)}
    pairs = " ".join(f"({name} {inner(kind)})" for name, kind in bound.items())
    return f"(let ({pairs}) {inner(sort, names | bound)})"
