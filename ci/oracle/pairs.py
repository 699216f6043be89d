"""Pairs of a reference and a transcript: the same speech written two ways, often with slips."""

import random
import re

# Each {a|b} is written one way in the reference and, independently, one way in the transcript.
SENTENCES = """
{Mr.|mister|Mr} Hale and {Mrs.|missus} Thornton {didn't|did not} agree about the {colour|color}.
{Dr.|Doctor} Watson {won't|will not} be back before {seven thirty|7:30|7.30}, {I'm|I am} told.
{Prof.|Professor} Bell lectured at {St.|Saint} Andrews in {1906|nineteen oh six|nineteen hundred and six}.
{Capt.|Captain} Reed{,|;| --} {Lt.|Lieutenant} Shaw and {Col.|Colonel} Fry {travelled|traveled} north.
{Um, |Uh, ||Hmm, }{we're|we are} {gonna|going to} need {forty-two|42|forty two} more chairs{.|!|...}
It costs {$19.99|nineteen dollars and ninety-nine cents|19 dollars 99 cents} a month.
They raised {£2.5 million|two and a half million pounds|2,500,000 pounds} for the {theatre|theater}.
The ticket was {€40|forty euros|40 euros}, and the {programme|program} {50 cents|fifty cents|$0.50}.
Prices rose {3.5%|three point five percent|3.5 per cent} in the {third|3rd} quarter.
About {100%|a hundred percent|one hundred per cent} of the {neighbours|neighbors} {recognised|recognized} her.
On the {twenty-first|21st} of June {2019|twenty nineteen|two thousand and nineteen} it reached {-4|minus four} degrees.
In the {1980s|nineteen eighties|'80s} {everybody's|everybody is} {favourite|favorite} was {grey|gray}.
Call {555 0142|five five five oh one four two|555-0142} and ask for room {one double oh nine|1009}.
{She's|She has} been the {organisation's|organization's} {no. 1|number one|#1} {counsellor|counselor}.
{I can't|I cannot|I can not} say what {they'd|they would} have done{,|} {y'all|you all} know that.
{Let's|Let us} meet at the {café|cafe} {(the small one)|[inaudible]|} by the {harbour|harbor}{?|.}
The {twelfth|12th} runner covered {26.2|twenty-six point two} miles, or {42 kilometres|42km|forty-two kilometers}.
{"Well,"|Well,|“Well,”} said he, {"it's|it is|“it's} a {well-known|well known} {defence|defense}.
There were {1,204|one thousand two hundred and four|twelve hundred four} votes and {no one|no-one} {apologised|apologized}.
{You shouldn't've|You should not have|You shoulda} {analysed|analyzed} all {eleven|11} {catalogues|catalogs}.
The {U.S.|US|U S} team {&|and} the {BBC|B.B.C.} met at {10 a.m.|ten AM|10am} on {May 2|May second|May 2nd}.
{He'd|He had} gone by {half past two|2:30}, {ma'am|madam}, with {one|1} or {two|2} {cheques|checks}.
Version {2.0|two point oh|2} has {a thousand|1000|one thousand} fixes and {zero|0} known bugs.
{The children's|The childrens|The childrens'} {jewellery|jewelry} was {labelled|labeled} by {naïve|naive} staff.
The first point is that one of them, plus a second, was positive about the double room.
{Wait—|Wait, |Wait - }{who's|who is} {practising|practicing} the {manoeuvre|maneuver} at {3/4|three quarters} speed?
Nearly {7 billion|seven billion|7,000,000,000} people, {mhm, |}{ain't|aint} that {marvellous|marvelous}?
It was the best of the {nineteenth|19th} century's {aluminium|aluminum} {moulds|molds}{:|,} nothing else came close.
Printing, in the sense that concerns us here, differs from most of the other crafts.
{I've|I have} {gotta|got to} pay {$1|one dollar|a dollar} for the {hundredth|100th} time{!|?!|}
""".strip().splitlines()

STRAYS = ["the", "a", "and", "of", "to", "very", "five", "oh", "it's", "point", "20"]


def written(sentence: str, dice: random.Random) -> str:
    text = re.sub(r"\{(.*?)\}", lambda choices: dice.choice(choices[1].split("|")), sentence)
    style = dice.random()
    if style < 0.15:
        return re.sub(r"[,.!?](?!\d)", "", text).upper()
    return text.lower() if style < 0.3 else text


def misheard(text: str, dice: random.Random) -> str:
    words = text.split()
    for _ in range(dice.choice([0, 0, 1, 1, 2, 4])):
        at = dice.randrange(len(words))
        stray = dice.choice(STRAYS)
        words[at : at + 1] = dice.choice([[], [stray], [words[at], stray], [words[at]] * 2])
    return " ".join(words)


def pairs(count: int, seed: int) -> list[tuple[str, str]]:
    dice = random.Random(seed)
    speeches = [" ".join(dice.sample(SENTENCES, dice.choice([1, 1, 2]))) for _ in range(count)]
    return [(written(text, dice), misheard(written(text, dice), dice)) for text in speeches]
